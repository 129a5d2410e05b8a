#include "supervisor/judge/blame.h"
#include "supervisor/plan/plan.h"

/* The checks that have failed, if a setting or limit that is tolerated is all that is wrong. Where no
 * communicator comes up, no other check can run either. */
static uint32_t checks_to_give_up(const struct scope *scope, const struct buffer *charges)
{
    uint32_t failed = 0;
    FOR_EACH_IN (struct charge, charge, charges) {
        const struct finding *finding = &charge->finding;
        const struct trial *trial =
            ledger_find(&scope->ledger, (enum check)finding->check, PURPOSE_FIRST, NO_RANK);
        if (!group_leaves_out(scope, finding))
            continue;
        if (!scope->options->tolerated[finding->reason] || reasons[finding->reason].status != STATUS_SETUP ||
            finding->certainty == CAUSE_GUESSED)
            return 0;
        failed |= trial != NULL && !trial->passed ? 1U << finding->check : 0;
    }
    return failed >> CHECK_NCCL & 1 ? 0 : failed;
}

struct scope plan_the_rest(const struct scope *scope)
{
    struct scope rest = *scope;
    SCOPED_BUFFER storage = {0};
    blame_scope(scope, &storage);
    rest.ledger = (struct ledger){0};
    rest.first_serial += scope->ledger.entry_count;
    rest.placing_a_fault = rest.keeps_workers = false;
    rest.unit_count = 0;
    rest.units = malloc(scope->unit_count * sizeof *rest.units);
    bool out[1 + NODE_LIMIT] = {storage.failed}; /* the scope as a whole comes first */
    FOR_EACH_IN (struct charge, charge, &storage)
        out[charge->unit + 1] |= group_leaves_out(scope, &charge->finding);
    for (uint32_t i = 0; i < scope->unit_count && !out[0] && rest.units != NULL; i++) {
        if (!out[i + 1])
            rest.units[rest.unit_count++] = scope->units[i];
    }
    /* If no group is left, all go on without those checks. */
    const uint32_t given_up = checks_to_give_up(scope, &storage);
    if (given_up != 0 && rest.unit_count < 2 && rest.units != NULL && !storage.failed) {
        rest.given_up |= given_up;
        memcpy(rest.units, scope->units, scope->unit_count * sizeof *rest.units);
        rest.unit_count = scope->unit_count;
    }
    return rest;
}

struct scope *plan_next_scope(struct group_runs *runs, uint32_t scope_limit)
{
    if (runs->count > 0) {
        const struct scope *last = &runs->scopes[runs->count - 1];
        runs->rest = plan_the_rest(last);
        if ((runs->rest.unit_count == last->unit_count && runs->rest.given_up == last->given_up) ||
            runs->rest.unit_count < 2)
            return NULL;
    }
    if (scope_limit > 0) /* a scope that gives up a check blames nobody */
        scope_limit = MIN(scope_limit + (uint32_t)__builtin_popcount(runs->rest.given_up), SCOPE_LIMIT);
    if (runs->count >= scope_limit)
        runs->rest.unit_count = 0; /* they have not passed together */
    if (runs->rest.unit_count == 0)
        return NULL;
    runs->scopes[runs->count] = runs->rest;
    return &runs->scopes[runs->count++];
}
