#include "supervisor/scope.h"

#include "common/util.h"
#include "supervisor/job.h"

#include <stdlib.h>
#include <string.h>

static uint32_t unit_rank_count(const struct unit *unit)
{
    return (uint32_t)__builtin_popcountll(unit->ranks);
}

uint32_t scope_rank_count(const struct scope *scope)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < scope->unit_count; i++)
        count += unit_rank_count(&scope->units[i]);
    return count;
}

const char *scope_skip_reason(enum check check, uint32_t rank_count)
{
    return (checks[check].traits & TRAIT_PAIR) && rank_count < 2 ? "it needs two ranks" : NULL;
}

/* 64 MiB is where the published figures start. Small GPUs, and ranks that take turns on one, send less. */
static uint32_t message_bytes(const struct scope *scope)
{
    uint64_t bytes = scope->options->rehearse > 0 ? 4 * MIB : 64 * MIB;
    for (uint32_t i = 0; i < scope->unit_count; i++) {
        while (bytes > scope->units[i].gpu->memory_bytes / 128 && bytes > 4096)
            bytes /= 2;
    }
    return (uint32_t)bytes;
}

/* The workers still hold the last trial's communicator if it was the whole group's and went well. */
static uint32_t choose_serial(const struct scope *scope, bool whole)
{
    const struct ledger *ledger = &scope->ledger;
    const struct trial *last = ledger->trial_count > 0 ? &ledger->trials[ledger->trial_count - 1] : NULL;
    if (whole && last != NULL && last->units[0] == NO_UNIT &&
        ledger_outcome(ledger, last).kind == OUTCOME_PASSED)
        return ledger->entries[last->first].job.serial;
    return scope->first_serial + ledger->entry_count;
}

static void add_unit_jobs(struct scope *scope, const struct unit *unit, struct job *job)
{
    for (int32_t bit = 0; bit < RANK_LIMIT; bit++) {
        if (unit->ranks >> bit & 1) {
            job->rank = unit->first_rank + bit;
            ledger_add_job(&scope->ledger, *job);
            job->position++;
        }
    }
}

void scope_add_trial(struct scope *scope, enum check check, enum purpose purpose, int32_t unit_a,
                     int32_t unit_b, int64_t left_ms)
{
    struct ledger *ledger = &scope->ledger;
    const bool whole = unit_a == NO_UNIT;
    struct job job = job_new(scope->options, scope->budget_ms, left_ms,
                             &(struct trial){check, purpose, .round = ledger->round});
    job.serial = choose_serial(scope, whole);
    job.message_bytes = ledger->entry_count > 0 ? ledger->entries[0].job.message_bytes : message_bytes(scope);
    ledger_add_trial(ledger, check, purpose, unit_a, unit_b);
    if (whole) {
        job.size = scope_rank_count(scope);
        for (uint32_t i = 0; i < scope->unit_count; i++)
            add_unit_jobs(scope, &scope->units[i], &job);
    } else {
        job.size = unit_rank_count(&scope->units[unit_a]) + unit_rank_count(&scope->units[unit_b]);
        add_unit_jobs(scope, &scope->units[unit_a], &job);
        add_unit_jobs(scope, &scope->units[unit_b], &job);
    }
}

int32_t scope_unit_of(const struct scope *scope, int32_t rank)
{
    uint32_t low = 0;
    for (uint32_t high = scope->unit_count; high - low > 1;) {
        const uint32_t middle = (low + high) / 2;
        *(scope->units[middle].first_rank <= rank ? &low : &high) = middle;
    }
    return (int32_t)low;
}

bool scope_value(const struct scope *scope, enum metric metric, double *value)
{
    const struct ledger *ledger = &scope->ledger;
    const enum check check = metrics[metric].check;
    return ledger_value(ledger, ledger_find(ledger, check, PURPOSE_CONFIRM, NO_RANK), metric, value) ||
           ledger_value(ledger, ledger_find(ledger, check, PURPOSE_FIRST, NO_RANK), metric, value);
}

static bool is_uniform(const struct scope *scope)
{
    for (uint32_t i = 0; i < scope->unit_count; i++) {
        if (!scope->units[i].judged || strcmp(scope->units[i].gpu->model, scope->units[0].gpu->model) != 0)
            return false;
    }
    return true;
}

struct lag scope_lag(const struct scope *scope, enum check check)
{
    struct lag lag = {0};
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        double value;
        if (metrics[metric].check != check || !scope_value(scope, metric, &value))
            continue;
        if (is_uniform(scope))
            speed_against_floor(&lag, floor_for(scope->units[0].gpu, metric, scope->unit_count), metric,
                                value);
        speed_against_minimum(&lag, scope->options, metric, value);
    }
    return lag;
}

void scope_free(struct scope *scope)
{
    free(scope->units);
    ledger_free(&scope->ledger);
    *scope = (struct scope){0};
}
