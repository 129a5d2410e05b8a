# shellcheck shell=bash
# Finds a CUDA toolkit with static archives, or fetches the pinned one, and builds with it.

pinned_cuda=(
    libcublas-static=12.8.4.1 libcublas-dev=12.8.4.1
    cuda-cudart-static_linux-64=12.8.90 cuda-cudart-dev_linux-64=12.8.90 cuda-driver-dev_linux-64=12.8.90
    cuda-cccl_linux-64=12.8.90 cuda-nvml-dev=12.8.90 cuda-cuobjdump=12.8.90 cuda-nvprune=12.8.90
    cuda-nvcc-tools=12.8.93 cuda-nvcc-dev_linux-64=12.8.93 cuda-nvcc-impl=12.8.93
    cuda-crt-tools=12.8.93 cuda-crt-dev_linux-64=12.8.93 cuda-nvvm-tools=12.8.93 cuda-nvvm-impl=12.8.93
    sysroot_linux-64=2.28 libstdcxx-devel_linux-64=12.4.0 libgcc-devel_linux-64=12.4.0
)
pinned_nccl=libnccl-dev=2.22.3-1-1
pinned_nccl_sha256=260d89758ab6287f967f217a23cf0c5629ec3a40cfdca1b781064f48df7fb8dc

declare -A toolkit
chosen_architectures=
slim=
old_glibc_flags=

# locate_part FILE PREFIX...: sets toolkit[FILE], or adds FILE to toolkit_lacks.
locate_part() {
    local file=$1 prefix folder
    shift
    for prefix in "$@"; do
        for folder in bin include lib64 lib lib/x86_64-linux-gnu targets/x86_64-linux/{include,lib}; do
            if [ -f "$prefix/$folder/$file" ]; then
                toolkit[$file]=$prefix/$folder/$file
                return
            fi
        done
    done
    toolkit_lacks+=("$file")
}

# locate_toolkit CUDA_PREFIX NCCL_PREFIX...: succeeds if every part is there.
locate_toolkit() {
    local cuda=$1 file
    shift
    toolkit_lacks=()
    for file in nvcc cuobjdump cuda.h cublasLt.h nvml.h libcublasLt_static.a libcudart_static.a libculibos.a; do
        locate_part "$file" "$cuda"
    done
    locate_part nccl.h "$@"
    locate_part libnccl_static.a "$@"
    [ ${#toolkit_lacks[@]} -eq 0 ]
}

fetch_toolkit() {
    local folder=$1 pins="${pinned_cuda[*]} $pinned_nccl" client
    [ "$(cat "$folder/pins" 2>/dev/null)" != "$pins" ] || return 0
    client=$(command -v micromamba mamba conda | sed -n 1p) || true
    [ -n "$client" ] || die "missing tools: micromamba (or mamba or conda), to fetch CUDA." \
        "Or install a toolkit with static archives and set CUDA_HOME and NCCL_HOME"
    say "fetching CUDA 12.8 from conda-forge and NCCL 2.22.3 from Debian into build/toolkit (700 MB)"
    rm -rf "$folder"
    mkdir -p "$folder"
    fetch_debian "$pinned_nccl" "$folder/nccl" "$pinned_nccl_sha256"
    MAMBA_ROOT_PREFIX=$folder/cache CONDA_PKGS_DIRS=$folder/cache/pkgs CONDA_REGISTER_ENVS=false \
        "$client" create --quiet --yes --no-deps --prefix "$folder/cuda" --override-channels \
        --channel conda-forge "${pinned_cuda[@]}" >&2 || die "cannot fetch CUDA with $client"
    # This nvcc looks for its compiler below the target folder.
    ln -sfn ../../nvvm "$folder/cuda/targets/x86_64-linux/nvvm"
    rm -rf "$folder/cache"
    echo "$pins" >"$folder/pins"
}

choose_toolkit() {
    local cuda=${CUDA_HOME:-/usr/local/cuda} nccl
    if [ -z "${CUDA_HOME:-}" ] && command -v nvcc >/dev/null; then
        cuda=$(dirname "$(dirname "$(readlink -f "$(command -v nvcc)")")")
    fi
    if [ -n "${NCCL_HOME:-}" ]; then nccl=("$NCCL_HOME"); else nccl=("$cuda" /usr /usr/local); fi
    ! locate_toolkit "$cuda" "${nccl[@]}" || return 0
    say "using the pinned toolkit: the one at $cuda lacks ${toolkit_lacks[*]}"
    fetch_toolkit "$PWD/build/toolkit"
    locate_toolkit build/toolkit/cuda build/toolkit/nccl/usr ||
        die "build/toolkit lacks ${toolkit_lacks[*]}: remove it and try again"
    # Linking against an old glibc, and a C++ library built for it, lets the file run on old images.
    local sysroot=build/toolkit/cuda/x86_64-conda-linux-gnu/sysroot
    old_glibc_flags="--sysroot=$sysroot -B$sysroot/usr/lib64 -L$sysroot/usr/lib64 -L$sysroot/lib64"
    old_glibc_flags+=" -Lbuild/toolkit/cuda/lib/gcc/x86_64-conda-linux-gnu/12.4.0"
}

# Prints those of nvcc's architectures that both archives have machine code for. Code for one minor
# version runs on the later ones of its major. PTX does not count: compiling it at run time takes minutes.
supported_architectures() {
    local archive candidates held
    candidates=$("${toolkit[nvcc]}" --list-gpu-code | sed -n 's/^sm_\([0-9]*\)$/\1/p' | sort -nu)
    for archive in libnccl_static.a libcublasLt_static.a; do
        held=$("${toolkit[cuobjdump]}" --list-elf "${toolkit[$archive]}" | grep -oE 'sm_[0-9]+' | sort -u | xargs)
        candidates=$(awk -v held="${held//sm_/}" 'BEGIN { n = split(held, code) }
            { for (i = 1; i <= n; i++) if (int(code[i] / 10) == int($1 / 10) && code[i] + 0 <= $1) { print; next } }' \
            <<<"$candidates")
    done
    xargs <<<"$candidates"
}

# Writes build/toolkit.mk, on which every object depends, only when the toolkit has changed.
describe_toolkit() {
    local identity architectures
    identity="# $(stat -L -c '%n %s %Y' "${toolkit[@]}" tools/toolkit.sh | sort | sha256sum)"
    [ "$(sed -n 1p build/toolkit.mk 2>/dev/null)" != "$identity" ] || return 0
    architectures=$(supported_architectures)
    [ -n "$architectures" ] || die "nvcc, NCCL and cuBLASLt have no GPU architecture in common"
    say "building with ${toolkit[nvcc]} for architectures $architectures"
    cat >build/toolkit.mk <<EOF
$identity
NVCC := ${toolkit[nvcc]}
CUDA_RELEASE := $("${toolkit[nvcc]}" --version | sed -n 's/.*release \([0-9.]*\),.*/\1/p')
CUDA_INCLUDE := ${toolkit[cuda.h]%/*}
NCCL_HEADER := ${toolkit[nccl.h]}
CUDA_LIB := ${toolkit[libcudart_static.a]%/*}
CUOBJDUMP := ${toolkit[cuobjdump]}
NCCL_ARCHIVE := ${toolkit[libnccl_static.a]}
CUBLAS_ARCHIVE := ${toolkit[libcublasLt_static.a]}
RUNTIME_ARCHIVES := ${toolkit[libcudart_static.a]} ${toolkit[libculibos.a]}
OLD_GLIBC_FLAGS := $old_glibc_flags
ARCHITECTURES := $architectures
EOF
}

# Adds to make_settings what --arch and --slim ask for. Each variant is linked in a folder of its own.
describe_variant() {
    local supported wanted name=all
    supported=$(sed -n 's/^ARCHITECTURES := //p' build/toolkit.mk)
    # A slim file's load is our own kernel, which needs tensor cores.
    [ -z "$slim" ] || supported=$(xargs -n 1 <<<"$supported" | awk '$1 >= 70' | xargs)
    if [ -n "$chosen_architectures" ]; then
        for wanted in $chosen_architectures; do
            [[ " $supported " == *" $wanted "* ]] || die "--arch: $wanted is not among those of this build: $supported"
        done
        supported=$chosen_architectures
        name=${supported// /-}
        make_settings+=("PRUNED=build/pruned/$name")
    fi
    [ -z "$slim$chosen_architectures" ] ||
        make_settings+=("VARIANT=$name${slim:+-slim}" "CHOSEN_ARCHITECTURES=$supported" "SLIM=$slim")
}

# choose_architectures LIST: takes 90, sm_90, sm_90a and 9.0 alike, between commas or spaces.
choose_architectures() {
    local words word found=()
    read -r -a words <<<"${1//[,;$'\r\n']/ }"
    [ ${#words[@]} -gt 0 ] || die "--arch needs a list such as 80,90"
    for word in "${words[@]}"; do
        [[ ${word,,} =~ ^(sm_?)?([1-9][0-9]?)\.?([0-9])[af]?$ ]] || die "--arch: '$word' is not an architecture such as 90"
        found+=("${BASH_REMATCH[2]}${BASH_REMATCH[3]}")
    done
    chosen_architectures=$(xargs -n 1 <<<"$chosen_architectures ${found[*]}" | sort -nu | xargs)
}

# build_targets TARGET...: changes the working directory, so call it in a subshell.
build_targets() {
    cd "${root:?}" || exit
    [ "$(uname -sm)" = "Linux x86_64" ] || die "only Linux on x86-64 is supported, not $(uname -sm)"
    need make "${CC:-gcc}" "${CXX:-g++}" objdump strip awk sha256sum flock
    [ -f "$("${CC:-gcc}" -print-file-name=libc.a)" ] || die "missing libc.a (libc6-dev or glibc-static)"
    [ -f "$("${CXX:-g++}" -print-file-name=libstdc++.a)" ] || die "missing libstdc++.a (libstdc++-static)"
    unset LD_RUN_PATH # the worker must find the driver only where any other program would
    mkdir -p build
    exec 9>build/lock
    flock 9
    choose_toolkit
    describe_toolkit
    local make_settings=(CC="${CC:-gcc}" CXX="${CXX:-g++}")
    describe_variant
    make --file tools/build.mk --jobs "$(nproc)" --silent "${make_settings[@]}" "$@" >&2
}
