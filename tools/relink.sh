#!/usr/bin/env bash
# relink.sh NVCC CUOBJDUMP ARCHIVE OUT [COLLECTIVE]...: links NCCL's device code again with only these collectives,
# each in every algorithm and protocol. Loading the other 600 functions is most of NCCL's start and of its size.
#
# NCCL compiles each collective, operation and type to a member such as all_reduce_sum_f32.cu.o, and links them
# all into one module, device_glue.o. Tables name every function and kernel, so those left out need stand-ins.
set -euo pipefail
export LC_ALL=C
# shellcheck source=tools/common.sh
. "${BASH_SOURCE[0]%/*}/common.sh"

# nvcc finds its parts from the path that it was called by, so links stay unresolved.
nvcc=$(realpath -s "$1") cuobjdump=$(realpath -s "$2") archive=$(realpath "$3") out=$(realpath -m "$4")
shift 4
kept=(common onerank device_table "$@")
kept=("${kept[@]/%/.cu.o}")
read -r -a nvcc_flags <<<"${NVCC_FLAGS:-}"
ar=${CROSS:-}ar nm=${CROSS:-}nm

unknown() {
    echo "$*" >&2
    exit 1
}

take_members() {
    local member
    "$ar" t "$archive" >members
    for member in device_glue.o "${kept[@]}"; do
        grep -qxF "$member" members || unknown "it has no $member"
    done
    for member in "${kept[@]}"; do
        # Names repeat: from 2.28 a second all_gather, for symmetric memory, follows the one that we want.
        "$ar" xN 1 "$archive" "$member"
        [[ $("$nm" "$member") == *" U __cudaRegisterLinkedBinary"* ]] || unknown "$member is not relocatable"
    done
    cp "$archive" new.a
    chmod u+w new.a
    grep -E '\.cu\.o$|^device_glue\.o$' members | xargs "$ar" d new.a
}

# missing PATTERN: of the symbols on stdin, prints those that match and that are used but nowhere defined.
missing() {
    awk -v pattern="$1" '$NF ~ pattern { if (/ U /) used[$NF]; else defined[$NF] }
        END { for (name in used) if (!(name in defined)) print name }' | sort
}

# One kernel stands in for all that are left out. No launch of NCCL's fits its bound of one thread, so the driver
# refuses the launch and the context stays sound. A function is reached only from a running kernel, and can only trap.
write_stand_ins() {
    local member
    echo 'extern "C" __global__ void __launch_bounds__(1) nccl_left_out() { __trap(); }'
    for member in "${kept[@]}"; do "$cuobjdump" -symbols "$member"; done | missing ncclDevFunc_ |
        sed 's/.*/extern "C" __device__ void &() { __trap(); }/'
    echo '#ifndef __CUDA_ARCH__'
    "$nm" new.a "${kept[@]}" 2>/dev/null | missing 'nccl(Symk?)?DevKernel' |
        sed 's/.*/asm(".globl &; .set &, nccl_left_out");/'
    echo '#endif'
}

link_again() {
    # Without --keep, the objects would hold the names of temporary files, which differ from build to build.
    local code lost flags=("${nvcc_flags[@]}" --keep -Xcompiler -fPIC -Xfatbin -compress-all)
    for code in $(machine_codes "$cuobjdump" common.cu.o); do
        flags+=(-gencode "arch=compute_$code,code=sm_$code")
    done
    write_stand_ins >left_out.cu
    "$nvcc" "${flags[@]}" --threads 0 -w -dc left_out.cu -o left_out.o
    # Without -ignore-host-info nvlink drops the real kernels too, since no object given here launches them.
    "$nvcc" "${flags[@]}" -dlink -Xnvlink -ignore-host-info "${kept[@]}" left_out.o -o device_glue.o
    "$ar" rs new.a "${kept[@]}" left_out.o device_glue.o
    lost=$(comm -12 <("$nm" new.a 2>/dev/null | missing .) \
        <("$nm" "$archive" 2>/dev/null | awk '$2 ~ /^[TDBR]$/ { print $3 }' | sort -u))
    [ -z "$lost" ] || unknown "its host code needs ${lost%%$'\n'*}, of a member that would be left out"
}

work=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
say "linking NCCL's device code again"
rm -f "$out"
# In the background, since bash ignores -e within a command whose status is tested.
(
    take_members
    link_again
) 2>log &
if wait $!; then
    mv new.a "$out"
else
    say "using NCCL whole, which makes the file larger and its start slower: $archive is not of a known form:" \
        "$(tail -n 3 log)"
    cp --no-preserve=mode "$archive" "$out"
fi
