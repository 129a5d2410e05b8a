#!/usr/bin/env bash
# includes.sh [ROOT]: fails on an include that points the wrong way.
# docs/internals/design.md says what each folder is for.
set -euo pipefail
cd "${1:-$(dirname "$0")/..}"

# A folder may include only itself and those before it in its program's line. Those joined by | are strangers to
# each other.
programs=(
    "common loader supervisor/options|supervisor/os supervisor/state supervisor/judge
     supervisor/plan|supervisor/output supervisor/run supervisor/cluster supervisor"
    "common kernels worker/task worker/host worker/vendor worker/workloads worker/products worker/model
     worker/libraries worker/checks worker"
)
# The seeds of the test data are made with the kernels' own mixing function.
exceptions="supervisor/plan>kernels"

grep -rnE '^#include "' src kernels | awk -F '[:"]' -v programs="$(printf '%s;' "${programs[@]}" | xargs)" \
    -v exceptions=" $exceptions " '
    function folder(path) { sub("^src/", "", path); sub("/[^/]*$", "", path); return path }
    BEGIN {
        count = split(programs, lines, ";")
        for (p = 1; p <= count; p++)
            for (level = split(lines[p], levels, " "); level > 0; level--)
                for (n = split(levels[level], names, "|"); n > 0; n--)
                    place[p, names[n]] = level
    }
    {
        from = folder($1); to = folder($4)
        allowed = index(exceptions, " " from ">" to " ")
        for (p = 1; p <= count; p++)
            if ((p, from) in place && (p, to) in place && (from == to || place[p, to] < place[p, from]))
                allowed = 1
        if (!allowed) { print $1 ":" $2 ": " from " may not include " $4; failed = 1 }
    }
    END { exit failed }'
