#!/usr/bin/env bash
# prune.sh CUOBJDUMP ARCHIVE OUT ARCHITECTURE...: keeps the machine code that those GPUs can run, which includes
# that for the earlier minor versions of their major.
set -euo pipefail

cuobjdump=$1 archive=$2 out=$3
shift 3
nvprune=${cuobjdump%/*}/nvprune
[ -x "$nvprune" ] || {
    echo "build.sh: missing tools: $nvprune, for --arch" >&2
    exit 1
}

kept=()
for code in $("$cuobjdump" --list-elf "$archive" | grep -oE 'sm_[0-9]+[af]?' | sort -u); do
    number=${code//[!0-9]/}
    for architecture in "$@"; do
        if ((number / 10 == architecture / 10 && number <= architecture)); then
            kept+=(--generate-code "code=$code")
            break
        fi
    done
done
echo "build.sh: pruning ${archive##*/}" >&2
# It warns of every member that is left without code.
"$nvprune" "${kept[@]}" "$archive" -o "$out" 2>&1 | { grep -v 'No device code that matched' >&2 || true; }
