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
Usage: ./build.sh [COMMAND]

  build                   make build/selftest (the default)
  run [OPTION]...         build, then run the self-test with these options
  sim                     make build/selftest-sim, which needs no GPU
  test [PYTEST-ARG]...    install what the tests need and run them; needs no GPU
  gpu-test [PYTEST-ARG]...  test build/selftest on this machine's GPU
  package                 make a tarball and a .deb in build/package
  bench                   measure node 0's time and memory with up to 1024 nodes
  lint                    check formatting, run the linters, compile with warnings as errors

CUDA_HOME and NCCL_HOME name an installed toolkit. See docs/building.md.
EOF
}

command=${1:-build}
[ $# -eq 0 ] || shift
case $command in
build | sim | package | bench | lint) [ $# -eq 0 ] || die "'$command' takes no arguments, but got '$1'" ;;
esac

case $command in
build) (build_targets selftest) ;;
run)
    (build_targets selftest)
    exec "$root/build/selftest" "$@"
    ;;
sim) (build_targets sim) ;;
test) run_tests "$@" ;;
gpu-test) run_gpu_tests "$@" ;;
package) make_packages ;;
bench) run_benchmark ;;
lint) run_linters ;;
help | -h | --help) usage ;;
*)
    usage >&2
    die "unknown command '$command'"
    ;;
esac
