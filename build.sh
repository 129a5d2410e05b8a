#!/usr/bin/env bash
# The only entry to building and testing. Progress goes to stderr: with `run`, stdout is the line's.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=tools/common.sh
. "$root/tools/common.sh"
# shellcheck source=tools/toolkit.sh
. "$root/tools/toolkit.sh"
# shellcheck source=tools/develop.sh
. "$root/tools/develop.sh"
# shellcheck source=tools/package.sh
. "$root/tools/package.sh"

usage() {
    cat <<'EOF'
Usage: ./build.sh [--arch LIST] [--slim] [--cpu aarch64] [COMMAND]

  build                   make build/selftest and build/selftest-slim (the default)
  run [OPTION]...         build, then run the self-test with these options
  sim                     make build/selftest-sim, which needs no GPU
  test [--all] [PYTEST-ARG]...  install what the quick tests, or all, need and run them; needs no GPU
  gpu-test [PYTEST-ARG]...  test build/selftest on this machine's GPU
  package                 make the files of a release in build/package
  bench [PYTEST-ARG]...   measure the battery beside its floor and PyTorch, on this machine's GPU;
                          with --against FILE, also beside that selftest file
  bench-scale             measure how time and memory grow with GPUs and nodes, in the simulator
  lint                    check formatting, run the linters, compile with warnings as errors

For build, run and package, --arch 80,90 keeps only the code for those GPUs, and --slim makes build/selftest
the slim file too, which leaves cuBLASLt out.
For build and sim, --cpu aarch64 cross-builds on x86-64, into build/aarch64/build.
CUDA_HOME and NCCL_HOME name an installed toolkit. See docs/internals/building.md.
EOF
}

# Takes --against FILE out of the benchmark's arguments. pytest would mistake the file for a path to tests.
choose_against() {
    pytest_arguments=()
    while [ $# -gt 0 ]; do
        [[ $1 != --against=* ]] || set -- --against "${1#*=}" "${@:2}"
        if [ "$1" = --against ]; then
            [[ -f ${2:-} && -x $2 ]] || die "--against needs another selftest file that can be run, not '${2:-}'"
            BENCH_AGAINST=$(realpath -- "$2")
            export BENCH_AGAINST
            shift
        else
            pytest_arguments+=("$1")
        fi
        shift
    done
}

command=
while [ $# -gt 0 ]; do
    case $1 in
    --arch)
        choose_architectures "${2:-}"
        shift
        ;;
    --arch=*) choose_architectures "${1#*=}" ;;
    --slim) slim=1 ;;
    --cpu)
        choose_cpu "${2:-}"
        shift
        ;;
    --cpu=*) choose_cpu "${1#*=}" ;;
    *)
        [ -z "$command" ] || die "'$command' takes no arguments, but got '$1'"
        command=$1
        ;;
    esac
    shift
    case $command in run | test | gpu-test | bench) break ;; esac
done
[ "$command" != bench ] || {
    choose_against "$@"
    set -- "${pytest_arguments[@]}"
}
case ${command:=build} in
build | run | package | help | -h | --help) ;;
*) [ -z "$slim$chosen_architectures" ] || die "--arch and --slim go with build, run and package, not '$command'" ;;
esac
case $command in
build | sim | help | -h | --help) ;;
*) [ -z "$cross" ] || die "--cpu $cpu goes with build and sim, not '$command'" ;;
esac

case $command in
build) build_both ;;
run)
    (build_targets selftest)
    exec "$root/build/selftest" "$@"
    ;;
sim) (build_targets sim) ;;
test) run_tests "$@" ;;
gpu-test) run_gpu_tests "$@" ;;
package) make_packages ;;
bench) run_benchmark "$@" ;;
bench-scale) run_scale_benchmark ;;
lint) run_linters ;;
help | -h | --help) usage ;;
*)
    usage >&2
    die "unknown command '$command'"
    ;;
esac
