#include "supervisor/series.h"

#include "supervisor/blame.h"
#include "supervisor/plan.h"

#include <stdlib.h>
#include <string.h>

/* The same scope without the units that failed. It has none if nobody was blamed, or everybody. */
static struct scope the_rest(const struct scope *scope)
{
    struct scope rest = *scope;
    struct buffer storage = {0};
    blame_scope(scope, &storage);
    rest.ledger = (struct ledger){0};
    rest.first_serial += scope->ledger.entry_count;
    rest.unit_count = 0;
    rest.units = malloc(scope->unit_count * sizeof *rest.units);
    if (rest.units != NULL) {
        const struct charge *charges = (const struct charge *)storage.data;
        memcpy(rest.units, scope->units, scope->unit_count * sizeof *rest.units);
        for (size_t i = 0; i < storage.size / sizeof *charges; i++) {
            if (charges[i].unit != NO_UNIT && !charges[i].advisory)
                rest.units[charges[i].unit].ranks = 0;
        }
        for (uint32_t i = 0; i < scope->unit_count; i++) {
            if (rest.units[i].ranks != 0)
                rest.units[rest.unit_count++] = rest.units[i];
        }
    }
    if (rest.unit_count == scope->unit_count || rest.unit_count < 2)
        rest.unit_count = 0;
    buffer_free(&storage);
    return rest;
}

void series_run(struct run *run, struct series *series, struct scope first, const struct ranks *ranks)
{
    struct scope next = first;
    while (next.unit_count > 0 && series->count < SCOPE_LIMIT && !run->cut_short) {
        struct scope *scope = &series->scopes[series->count++];
        *scope = next;
        while (plan_group(scope, run_left_ms(run)) && round_run(run, &scope->ledger, ranks))
            continue;
        next = the_rest(scope);
    }
    scope_free(&next);
}
