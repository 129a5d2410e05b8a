# shellcheck shell=bash
# The tests and the linters, and what they need installed.

# What the quick tests need: make's targets, Debian's TOOL:PACKAGE, and Python's packages.
test_targets=(selftest sim sim-extras sanitized)
test_debian=(make:make g++:g++ objdump:binutils file:file ip:iproute2 nft:nftables curl:curl)
test_python=(pytest==9.2.0 pytest-xdist==3.9.0 jsonschema==4.26.0 pyyaml==6.0.5)

# What `test --all` needs besides. The last four of Python's are what cloud-init's validator imports.
slow_targets=(fuzz build/sim/sweep)
slow_debian=(clang-14:clang-14 systemd-analyze:systemd
    aarch64-linux-gnu-g++:g++-aarch64-linux-gnu qemu-aarch64:qemu-user
    qemu-system-x86_64:qemu-system-x86 mmdebstrap:mmdebstrap /sbin/debugfs:e2fsprogs chromium:chromium rpmbuild:rpm git:git
    buildah:buildah)
slow_python=(kubernetes-validate==1.37.0 spdx-tools==0.8.5 requests jinja2 jsonpatch configobj)
slow_unpacked=(libcuda1 promtool cloud-init)
slow_conda=(packer actionlint)

lint_python=(ruff==0.17.8 mypy==2.5.0)

# install_debian TOOL:PACKAGE...: installs the packages of the tools that are missing.
install_debian() {
    local pair packages=() as_root=()
    for pair in "$@"; do
        command -v "${pair%%:*}" >/dev/null || packages+=("${pair#*:}")
    done
    [ ${#packages[@]} -gt 0 ] || return 0
    [ "$(id -u)" -eq 0 ] || as_root=(sudo)
    say "installing ${packages[*]}"
    { "${as_root[@]}" apt-get -qq update &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install "${packages[@]}"; } >&2 ||
        die "cannot install ${packages[*]}"
}

# install_python PACKAGE...: adds those to build/venv that it has not been given yet.
install_python() {
    local package missing=()
    for package in "$@"; do
        grep -qsxF "$package" build/venv/pins || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    install_debian python3:python3
    python3 -c 'import ensurepip' 2>/dev/null || install_debian python3-venv:python3-venv
    say "installing ${missing[*]} into build/venv"
    [ -f build/venv/pins ] || python3 -m venv --clear build/venv
    build/venv/bin/python -m pip install --quiet --disable-pip-version-check "${missing[@]}" >&2
    touch build/venv/pins
    for package in "${missing[@]}"; do
        sed -i "/^${package%%=*}==/d" build/venv/pins
        echo "$package" >>build/venv/pins
    done
}

# Unpacked into build/ and never installed: a driver or cloud-init would change how this machine boots.
# A test whose aid cannot be fetched is skipped.
fetch_test_aids() {
    local package
    for package in "${slow_unpacked[@]}"; do
        [ -d "build/$package" ] || (fetch_debian "$package" "$PWD/build/$package") || say "going on without $package"
    done
    for package in "${slow_conda[@]}"; do
        [ -d "build/$package" ] || MAMBA_ROOT_PREFIX=$PWD/build/conda-cache micromamba create --quiet --yes --no-deps \
            --prefix "$PWD/build/$package" --override-channels --channel conda-forge "$package" >&2 ||
            say "going on without $package"
    done
}

prepare_slow_tests() {
    install_debian "${slow_debian[@]}"
    compgen -G "$(clang-14 -print-resource-dir)/lib/linux/libclang_rt.fuzzer*" >/dev/null ||
        install_debian libclang-rt-14-dev:libclang-rt-14-dev
    (build_targets "${slow_targets[@]}")
    install_python "${slow_python[@]}"
    fetch_test_aids
}

run_tests() {
    cd "${root:?}" || exit
    local argument chosen="not slow" arguments=()
    for argument in "$@"; do
        if [ "$argument" = --all ]; then chosen=; else arguments+=("$argument"); fi
    done
    [ ${#arguments[@]} -gt 0 ] || arguments=(--every-reason)
    install_debian "${test_debian[@]}"
    [ -f /usr/include/infiniband/verbs.h ] || install_debian libibverbs-dev:libibverbs-dev
    (build_targets "${test_targets[@]}")
    install_python "${test_python[@]}"
    [ -n "$chosen" ] || prepare_slow_tests
    # Most tests wait for most of their time, so a core has room for several.
    build/venv/bin/python -m pytest --numprocesses $((4 * $(nproc))) --maxprocesses 32 --dist worksteal \
        -m "$chosen" "${arguments[@]}"
}

# Installs nothing: GPU machines often have no network, and PyTorch must match their driver.
run_on_gpu() {
    local tests=$1 targets=$2
    shift 2
    cd "${root:?}" || exit
    need python3 nvidia-smi
    python3 -c 'import pytest, torch' || die "this needs pytest and PyTorch in python3"
    (build_targets selftest rig "$targets")
    python3 -m pytest -o "testpaths=$tests" "$@"
}

run_gpu_tests() { run_on_gpu tests/gpu rig "$@"; }

run_benchmark() { run_on_gpu tests/bench/test_battery.py floor --capture=no "$@"; }

run_scale_benchmark() {
    cd "${root:?}" || exit
    install_debian /usr/bin/time:time
    (build_targets bench)
    install_python "${test_python[@]}"
    build/venv/bin/python -m pytest tests/bench/test_scale.py tests/bench/test_fleet_scale.py tests/bench/test_kernel_log.py
}

run_linters() {
    cd "${root:?}" || exit
    install_debian make:make g++:g++ objdump:binutils shellcheck:shellcheck \
        clang-format-14:clang-format-14 clang-tidy-14:clang-tidy-14
    install_python "${lint_python[@]}"
    local sources
    mapfile -t sources < <(find selftest.c src kernels tests -regex '.*\.\(c\|h\|cu\|cuh\|cpp\)')
    clang-format-14 --dry-run --Werror "${sources[@]}"
    tools/includes.sh
    shellcheck --external-sources build.sh tools/*.sh docs/examples/*.sh docs/examples/*.nhc .ci/run
    build/venv/bin/python -m ruff check --quiet .
    build/venv/bin/python -m ruff format --quiet --diff .
    build/venv/bin/python -m mypy --no-error-summary tools/selftest-report tools/selftest_report tools/*.py
    (build_targets --keep-going lint)
    say "lint is clean"
}
