/* Carries out one round: starts its steps, passes each group's id around, and gets every rank's record. */
#pragma once

#include "supervisor/run/loop.h"

/* What can be seen of a rank that has been given a step. */
struct rank_status {
    const struct record *record;   /* once it has answered */
    const uint8_t *group_id;       /* once the first rank of a group has sent it */
    bool waits_in_vain;            /* in a collective, for longer than its stall limit */
    const struct buffer *settings; /* NCCL's on its node */
};

/* The way to a ledger's ranks. Looking at an answer takes it, which frees the rank for its next step. */
struct ranks {
    void (*start)(struct run *run, const struct assignment *assignment, const uint8_t *group_id);
    struct rank_status (*look)(struct run *run, int32_t rank);
    void (*cancel)(struct run *run, int32_t rank, bool hung);
};

/* False if the run must stop. The steps under way are then "not run". */
bool round_run(struct run *run, struct ledger *ledger, const struct ranks *ranks);

/* Runs the group checks on the units of `first`, which it takes over, and again on the rest for as long as
 * some are blamed. */
void groups_run(struct run *run, struct group_runs *groups, struct scope first, const struct ranks *ranks);

/* Keeps collectives going during the burn, among those that have passed in `before`. */
void groups_burn(struct run *run, struct group_runs *groups, const struct group_runs *before,
                 const struct ranks *ranks);
