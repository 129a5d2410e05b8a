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

/* Whether NVLink joins every two GPUs of a scope within a node. */
bool ratings_are_all_joined(const struct scope *scope);

/* Compares a figure of the whole group with its links' rating, and its slowest pair or rail with the rest. */
void ratings_compare(struct lag *lag, const struct scope *scope, const struct trial *trial,
                     const struct figure *whole);

/* Adds to a slow group's detail what is known of its links. */
void ratings_describe(const struct scope *scope, struct finding *finding);

/* Appends the names of the GPU and the adapter of a rank of a scope across nodes. */
void ratings_name_rail(const struct scope *scope, int32_t rank, char *out, size_t size);
