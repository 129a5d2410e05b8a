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
# The libraries for a cross build, as PACKAGE=VERSION:SHA256. Its nvcc is the one above.
pinned_arm64=(
    nvidia-cuda-dev=12.4.127~12.4.1-2:cacf17cf78e8bc35bc17c8a97beddc7d26f4beea8d6b60bb0754c244ea33d78c
    libcu++-dev=2.3.2-2:30e911c1909265591b5ea793df0e49e56bed631238b68b3e75c97590c4985686
    libnvidia-ml-dev=12.4.127~12.4.1-2:e458debfc29c260a8a2a70110b8260234bbd4818e733588041459221990ab427
    libnccl-dev=2.22.3-1-1:e396c990b3b3c555004e47c752a1433957c740e02270eac69052a88e93a15cf3
)

declare -A toolkit
declare -A cuda_target=([x86_64]=x86_64-linux [aarch64]=sbsa-linux)
cpu=$(uname -m)
cross= # in a cross build, the prefix of the compilers' and binutils' names
chosen_architectures=
slim=
old_glibc_flags=

# fits_cpu FILE: fails for an archive of this machine's code in a cross build.
fits_cpu() {
    [[ -z $cross || $1 != *.a || $("${cross}readelf" -h "$1" 2>/dev/null | grep -m 1 Machine:) == *AArch64* ]]
}

# locate_parts "FILE..." PREFIX...: sets toolkit[FILE] for each, or adds it to toolkit_lacks. Fails if any is lacking.
locate_parts() {
    local files=$1 file prefix folder
    shift
    for file in $files; do
        for prefix in "$@"; do
            for folder in bin "targets/${cuda_target[$cpu]}"/{include,lib} include lib64 lib "lib/$cpu-linux-gnu"; do
                if [ -f "$prefix/$folder/$file" ] && fits_cpu "$prefix/$folder/$file"; then
                    toolkit[$file]=$prefix/$folder/$file
                    continue 3
                fi
            done
        done
        toolkit_lacks+=("$file")
    done
    [ ${#toolkit_lacks[@]} -eq 0 ]
}

locate_cuda() {
    locate_parts "nvcc cuobjdump cuda.h cublasLt.h nvml.h libcublasLt_static.a libcudart_static.a libculibos.a" "$@"
}

locate_nccl() { locate_parts "nccl.h libnccl_static.a" "$@"; }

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

fetch_arm64_libraries() {
    local folder=$1 pin
    [ "$(cat "$folder/pins" 2>/dev/null)" != "${pinned_arm64[*]}" ] || return 0
    say "fetching CUDA 12.4 and NCCL 2.22.3 for arm64 from Debian into build/toolkit-aarch64 (1 GB)"
    rm -rf "$folder"
    mkdir -p "$folder"
    for pin in "${pinned_arm64[@]}"; do
        fetch_debian "${pin%:*}" "$folder/package" "${pin#*:}" arm64
        find "$folder/package" -name '*.a' ! -regex '.*/lib\(\(cublasLt\|cudart\|nccl\)_static\|culibos\).a' -delete
        cp -al "$folder/package/usr" "$folder"
    done
    rm -rf "$folder/package"
    echo "${pinned_arm64[*]}" >"$folder/pins"
}

choose_pinned_toolkit() {
    local prefixes=(build/toolkit/cuda) nccl=build/toolkit/nccl/usr
    fetch_toolkit "$PWD/build/toolkit"
    if [ -n "$cross" ]; then
        fetch_arm64_libraries "$PWD/build/toolkit-aarch64"
        nccl=build/toolkit-aarch64/usr
        prefixes=("$nccl" "${prefixes[@]}")
    else
        # Linking against an old glibc, and a C++ library built for it, lets the file run on old images.
        local sysroot=build/toolkit/cuda/x86_64-conda-linux-gnu/sysroot
        old_glibc_flags="--sysroot=$sysroot -B$sysroot/usr/lib64 -L$sysroot/usr/lib64 -L$sysroot/lib64"
        old_glibc_flags+=" -Lbuild/toolkit/cuda/lib/gcc/x86_64-conda-linux-gnu/12.4.0"
    fi
    toolkit_lacks=()
    if [ -n "${NCCL_HOME:-}" ] && locate_nccl "$NCCL_HOME"; then
        nccl=$NCCL_HOME
        say "using the NCCL at $nccl beside it"
    elif [ -n "${NCCL_HOME:-}" ]; then
        say "using the pinned NCCL: NCCL_HOME lacks ${toolkit_lacks[*]}"
    fi
    toolkit_lacks=()
    locate_cuda "${prefixes[@]}" || true
    locate_nccl "$nccl" || die "${prefixes[0]%/*} lacks ${toolkit_lacks[*]}: remove it and try again"
}

choose_toolkit() {
    local cuda=${CUDA_HOME:-/usr/local/cuda} nccl
    if [ -z "${CUDA_HOME:-}" ] && command -v nvcc >/dev/null; then
        cuda=$(dirname "$(dirname "$(readlink -f "$(command -v nvcc)")")")
    fi
    if [ -n "${NCCL_HOME:-}" ]; then nccl=("$NCCL_HOME"); else nccl=("$cuda" /usr /usr/local); fi
    toolkit_lacks=()
    locate_cuda "$cuda" || true
    ! locate_nccl "${nccl[@]}" || return 0
    [ "$(uname -m)" = x86_64 ] || die "the toolkit at $cuda lacks ${toolkit_lacks[*]}, and the pinned one runs only" \
        "on x86-64: install NVIDIA's with its static archives and libnccl-dev, or set CUDA_HOME and NCCL_HOME"
    say "using the pinned toolkit: the one at $cuda lacks ${toolkit_lacks[*]}"
    choose_pinned_toolkit
}

# covered_by ARCHIVE ARCHITECTURE...: prints those that it has machine code for. PTX does not count: compiling it
# at run time takes minutes.
covered_by() {
    local held architecture code
    held=$(machine_codes "${toolkit[cuobjdump]}" "${toolkit[$1]}")
    for architecture in "${@:2}"; do
        for code in ${held//[af]/}; do
            if runs_on "$code" "$architecture"; then
                echo "$architecture"
                break
            fi
        done
    done | xargs
}

# An NCCL for another major version of CUDA may link, but calls the runtime with other structures.
check_nccl_is_for() {
    local archive=${toolkit[libnccl_static.a]} built_for
    built_for=$(LC_ALL=C grep -aoE -m 1 'NCCL version [0-9][^ +]*\+cuda[0-9]+' "$archive" | sed -n '1s/.*cuda//p') || true
    [ "${built_for:-$1}" = "$1" ] ||
        die "$archive is built for CUDA $built_for, but the toolkit is CUDA $1: set NCCL_HOME to an NCCL for CUDA $1"
}

# Writes build/toolkit.mk, on which every object depends, only when the toolkit has changed.
describe_toolkit() {
    local identity version architectures nccl_architectures
    identity="# $(stat -L -c '%n %s %Y' "${toolkit[@]}" tools/toolkit.sh | sort | sha256sum)"
    [ "$(sed -n 1p build/toolkit.mk 2>/dev/null)" != "$identity" ] || return 0
    version=$(awk '$1 == "#define" && $2 == "CUDA_VERSION" { print $3 }' "${toolkit[cuda.h]}")
    check_nccl_is_for $((version / 1000))
    mapfile -t architectures < <("${toolkit[nvcc]}" --list-gpu-code | sed -n 's/^sm_\([0-9]*\)$/\1/p' | sort -nu)
    read -r -a architectures <<<"$(covered_by libcublasLt_static.a "${architectures[@]}")"
    [ ${#architectures[@]} -gt 0 ] || die "nvcc and cuBLASLt have no GPU architecture in common"
    nccl_architectures=$(covered_by libnccl_static.a "${architectures[@]}")
    say "building with ${toolkit[nvcc]} for architectures ${architectures[*]}"
    [ "$nccl_architectures" = "${architectures[*]}" ] ||
        say "this NCCL has code only for ${nccl_architectures:-others}; see docs/install.md"
    cat >build/toolkit.mk <<EOF
$identity
NVCC := ${toolkit[nvcc]}
CUDA_RELEASE := $((version / 1000)).$((version % 1000 / 10))
CUDA_INCLUDE := ${toolkit[cuda.h]%/*}
NCCL_HEADER := ${toolkit[nccl.h]}
CUDA_LIB := ${toolkit[libcudart_static.a]%/*}
CUOBJDUMP := ${toolkit[cuobjdump]}
NCCL_ARCHIVE := ${toolkit[libnccl_static.a]}
CUBLAS_ARCHIVE := ${toolkit[libcublasLt_static.a]}
RUNTIME_ARCHIVES := ${toolkit[libcudart_static.a]} ${toolkit[libculibos.a]}
OLD_GLIBC_FLAGS := $old_glibc_flags
ARCHITECTURES := ${architectures[*]}
NCCL_ARCHITECTURES := $nccl_architectures
EOF
}

# kernel_architectures ARCHITECTURE...: prints those that our kernels are compiled for. Left out are the minor
# versions that run an earlier one's code and gain nothing from their own. The embedded ones need their own, but
# exist only beside Arm processors.
kernel_architectures() {
    local architecture last=0 alike=" 52 61 103 121 "
    [ "$cpu" = aarch64 ] || alike+="53 62 72 87 88 101 "
    for architecture in "$@"; do
        if [[ $alike != *" $architecture "* ]] || ! runs_on "$last" "$architecture"; then
            echo "$architecture"
            last=$architecture
        fi
    done | xargs
}

# Adds to make_settings what --arch and --slim ask for. Each variant is linked in a folder of its own.
describe_variant() {
    local supported wanted name=all
    supported=$(sed -n 's/^ARCHITECTURES := //p' build/toolkit.mk)
    # A slim file stays small by leaving out NCCL's code for the GPUs before Volta.
    [ -z "$slim" ] || supported=$(xargs -n 1 <<<"$supported" | awk '$1 >= 70' | xargs)
    if [ -n "$chosen_architectures" ]; then
        for wanted in $chosen_architectures; do
            [[ " $supported " == *" $wanted "* ]] || die "--arch: $wanted is not among those of this build: $supported"
        done
        supported=$chosen_architectures
        name=${supported// /-}
    fi
    # shellcheck disable=SC2086 # one word for each
    make_settings+=("KERNEL_ARCHITECTURES=$(kernel_architectures $supported)")
    [ -z "$slim$chosen_architectures" ] || make_settings+=("VARIANT=$name${slim:+-slim}" "PRUNED=build/pruned/$name"
        "CHOSEN_ARCHITECTURES=$supported" "SLIM=$slim")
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

choose_cpu() {
    case $1 in
    aarch64 | arm64) cpu=aarch64 ;;
    x86_64 | x86-64 | amd64) cpu=x86_64 ;;
    *) die "--cpu takes aarch64 or x86_64, not '$1'" ;;
    esac
    case $(uname -m)-$cpu in
    "$cpu-$cpu") cross= ;;
    x86_64-aarch64) cross=aarch64-linux-gnu- ;;
    *) die "--cpu: the only cross build is from x86_64 to aarch64" ;;
    esac
}

# A cross build runs in a tree of links to the sources, so that the same rules fill a build folder of its own.
enter_cross_tree() {
    local part
    mkdir -p "build/$cpu/build"
    cd "build/$cpu" || exit
    exec 9>build/lock
    flock 9
    ln -sf -t . ../../{selftest.c,src,kernels,tests,tools}
    for part in "${!toolkit[@]}"; do
        [[ ${toolkit[$part]} == /* ]] || toolkit[$part]=../../${toolkit[$part]}
    done
}

# build_targets TARGET...: changes the working directory, so call it in a subshell.
build_targets() {
    cd "${root:?}" || exit
    [[ $(uname -s) == Linux && -n ${cuda_target[$cpu]:-} ]] ||
        die "only Linux on x86-64 and aarch64 is supported, not $(uname -sm)"
    local cc=${CC:-gcc} cxx=${CXX:-g++}
    [ -z "$cross" ] || cc=${cross}gcc cxx=${cross}g++
    need make "$cc" "$cxx" "${cross}"{ar,nm,objdump,readelf,strip} awk sha256sum flock
    [ -f "$("$cc" -print-file-name=libc.a)" ] || die "missing libc.a (libc6-dev or glibc-static)"
    [ -f "$("$cxx" -print-file-name=libstdc++.a)" ] || die "missing libstdc++.a (libstdc++-static)"
    unset LD_RUN_PATH # the worker must find the driver only where any other program would
    mkdir -p build
    exec 9>build/lock
    flock 9
    choose_toolkit
    [ -z "$cross" ] || enter_cross_tree
    describe_toolkit
    local make_settings=(CC="$cc" CXX="$cxx" CROSS="$cross")
    describe_variant
    make --file tools/build.mk --jobs "$(nproc)" --silent "${make_settings[@]}" "$@" >&2
}

# Makes build/selftest, and build/selftest-slim unless --arch names a GPU before Volta.
build_both() {
    (build_targets selftest)
    if [ -n "$chosen_architectures" ] && [ "${chosen_architectures%% *}" -lt 70 ]; then
        say "leaving out build/selftest-slim, which needs Volta or later"
    else
        (slim=1 build_targets slim)
    fi
}
