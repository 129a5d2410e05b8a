/* Whether an NCCL setting explains a finding. The trial that shows it is run again without the settings. If
 * that cures it, halving them finds the one that matters. */
#pragma once

#include "supervisor/judge/peers.h"
#include "supervisor/state/scope.h"

struct symptom {
    const struct trial *trial; /* that shows it; NULL if no setting could be the cause */
    struct lag lag;            /* all zeros for a failure */
    uint32_t controls;         /* how often a failure must come back with the settings, to be no chance */
};

struct excuse {
    enum { EXCUSE_UNTESTED, EXCUSE_REFUTED, EXCUSE_HOLDS } state;
    struct setting_range tried; /* the fewest settings whose absence cures it, or all if it is refuted */
    bool wants_trial;
    struct setting_range next; /* what that trial is to leave out */
};

/* The symptom of the failure that this entry shows. */
struct symptom symptom_of_failure(const struct ledger *ledger, const struct entry *evidence);

struct excuse excuse_weigh(const struct scope *scope, const struct symptom *symptom);

/* The finding, in the light of the excuse. */
struct finding excuse_apply(const struct scope *scope, const struct symptom *symptom, struct excuse excuse,
                            struct finding finding);
