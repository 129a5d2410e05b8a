/* What the trials of a whole group say, before any pair has been tried. */
#pragma once

#include "supervisor/judge/peers.h"
#include "supervisor/state/scope.h"

/* How far the whole group's latest figures for this check lag. A lag counts only once confirmed. */
struct lag group_lag(const struct scope *scope, enum check check);

/* Whether all units have failed in this trial for one known cause, which leaves nothing to isolate. */
bool group_shares_a_cause(const struct scope *scope, const struct trial *trial);

/* Whether a unit with this finding is left out of the next scope. Slowness that is tolerated leaves it in. */
bool group_leaves_out(const struct scope *scope, const struct finding *finding);
