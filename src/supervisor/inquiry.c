#include "supervisor/inquiry.h"

#include "common/util.h"

#include <stdlib.h>
#include <string.h>

bool inquiry_is_about_speed(const struct inquiry *inquiry)
{
    return inquiry->metric != METRIC_COUNT;
}

static bool find_fault(struct inquiry *inquiry)
{
    const struct ledger *ledger = &inquiry->scope->ledger;
    for (uint32_t i = 0; i < ledger->trial_count; i++) {
        const struct outcome outcome = ledger_outcome(ledger, &ledger->trials[i]);
        if (outcome.kind == OUTCOME_GROUP_FAILED && ledger->trials[i].purpose != PURPOSE_RAIL) {
            inquiry->check = ledger->trials[i].check;
            return true;
        }
    }
    return false;
}

static bool ask_about_speed(struct inquiry *inquiry, enum metric metric)
{
    double rate;
    if (!scope_value(inquiry->scope, metric, &rate))
        return false;
    inquiry->check = metrics[metric].check;
    inquiry->metric = metric;
    return true;
}

/* An all-reduce need not use every adapter, so a slow one may show only on its rail. */
static bool find_slow_rail(struct inquiry *inquiry)
{
    const struct ledger *ledger = &inquiry->scope->ledger;
    const struct trial *trial = ledger_find(ledger, CHECK_MULTI_ALLREDUCE, PURPOSE_FIRST, NO_RANK);
    double slowest;
    if (!ledger_value(trial, METRIC_RAIL_RATE, &slowest))
        return false;
    FOR_EACH (entry, ledger->entries + trial->first, trial->count) {
        double rate;
        if (record_value(&entry->record, METRIC_RAIL_RATE, &rate) &&
            speed_level(slowest / rate) != LAG_NONE &&
            inquiry->scope->units[scope_unit_of(inquiry->scope, entry->job.rank)].judged)
            return ask_about_speed(inquiry, METRIC_RAIL_RATE);
    }
    return false;
}

/* Nodes are always compared. A node's GPUs are only when the whole lags: PCIe makes healthy pairs differ. */
static bool find_speed(struct inquiry *inquiry)
{
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        if (metrics[metric].kind == KIND_SPEED &&
            scope_lag(inquiry->scope, metrics[metric].check).level != LAG_NONE)
            return ask_about_speed(inquiry, metric);
    }
    return inquiry->scope->across &&
           (ask_about_speed(inquiry, METRIC_ALLREDUCE_RATE) || find_slow_rail(inquiry));
}

/* The network check is made of pairs from the start. */
static bool find_network(struct inquiry *inquiry)
{
    inquiry->check = CHECK_NETWORK;
    return scope_runs(inquiry->scope, CHECK_NETWORK);
}

static bool are_alike(const struct unit *a, const struct unit *b)
{
    return __builtin_popcountll(a->ranks) == __builtin_popcountll(b->ranks) && a->judged == b->judged &&
           strcmp(a->gpu->model, b->gpu->model) == 0;
}

static bool takes_in(const struct inquiry *inquiry, uint32_t unit)
{
    const struct unit *units = inquiry->scope->units;
    return !inquiry_is_about_speed(inquiry) || are_alike(&units[inquiry->kind], &units[unit]);
}

static bool is_first_of_its_kind(const struct scope *scope, uint32_t unit)
{
    for (uint32_t other = unit; other-- > 0;) {
        if (are_alike(&scope->units[other], &scope->units[unit]))
            return false;
    }
    return true;
}

static void choose_units(struct inquiry *inquiry)
{
    const struct scope *scope = inquiry->scope;
    for (uint32_t i = 0; i < scope->unit_count; i++)
        inquiry->standings[i].counts = takes_in(inquiry, i);
    FOR_EACH_SUSPECT_ENTRY (entry, &scope->ledger) {
        if (ledger_is_own_failure(entry))
            inquiry->standings[scope_unit_of(scope, entry->job.rank)].counts = false;
    }
    for (uint32_t i = 0; i < scope->unit_count; i++)
        inquiry->counted += inquiry->standings[i].counts;
}

static int by_units(const void *left, const void *right)
{
    const int32_t *a = ((const struct pair *)left)->units;
    const int32_t *b = ((const struct pair *)right)->units;
    return a[0] != b[0] ? a[0] - b[0] : a[1] - b[1];
}

static struct pair pair_of(int32_t unit_a, int32_t unit_b)
{
    return (struct pair){.units = {MIN(unit_a, unit_b), MAX(unit_a, unit_b)}};
}

static void merge_repeats(struct inquiry *inquiry)
{
    uint32_t kept = 0;
    qsort(inquiry->pairs, inquiry->pair_count, sizeof *inquiry->pairs, by_units);
    for (uint32_t i = 0; i < inquiry->pair_count; i++) {
        const struct pair pair = inquiry->pairs[i];
        if (kept == 0 || by_units(&inquiry->pairs[kept - 1], &pair) != 0) {
            inquiry->pairs[kept++] = pair;
            continue;
        }
        struct pair *sum = &inquiry->pairs[kept - 1];
        sum->passes += pair.passes;
        sum->failures += pair.failures;
        sum->retested |= pair.retested;
        sum->rate = MAX(sum->rate, pair.rate);
        sum->evidence = sum->evidence != NULL ? sum->evidence : pair.evidence;
    }
    inquiry->pair_count = kept;
}

static void collect_pairs(struct inquiry *inquiry)
{
    const struct ledger *ledger = &inquiry->scope->ledger;
    for (uint32_t i = 0, round = 0; i < ledger->trial_count; i++) {
        const struct trial *trial = &ledger->trials[i];
        if (trial->check != inquiry->check ||
            (trial->purpose != PURPOSE_PAIRING && trial->purpose != PURPOSE_RETEST) ||
            !takes_in(inquiry, (uint32_t)trial->units[0]))
            continue;
        inquiry->rounds += trial->round != round;
        round = trial->round;
        const struct outcome outcome = ledger_outcome(ledger, trial);
        struct pair pair = pair_of(trial->units[0], trial->units[1]);
        pair.passes = outcome.kind == OUTCOME_PASSED;
        pair.failures = outcome.kind == OUTCOME_GROUP_FAILED;
        pair.evidence = outcome.evidence;
        pair.retested = trial->purpose == PURPOSE_RETEST;
        if (inquiry_is_about_speed(inquiry))
            ledger_value(trial, inquiry->metric, &pair.rate);
        if (pair.passes + pair.failures > 0)
            inquiry->pairs[inquiry->pair_count++] = pair;
    }
    merge_repeats(inquiry);
}

/* A slow unit also drags down the figures of its partners, until they have met a better one. So pairs are
 * held to the upper quartile here, while the verdict on a unit uses the median. */
static void fail_slow_pairs(struct inquiry *inquiry)
{
    for (uint32_t i = 0; i < 2 * inquiry->pair_count; i++) {
        struct standing *standing = &inquiry->standings[inquiry->pairs[i / 2].units[i % 2]];
        standing->rate = MAX(standing->rate, inquiry->pairs[i / 2].rate);
    }
    for (uint32_t i = 0; i < inquiry->scope->unit_count; i++) {
        if (inquiry->standings[i].rate > 0)
            inquiry->rates[inquiry->rate_count++] = inquiry->standings[i].rate;
    }
    speed_sort(inquiry->rates, inquiry->rate_count);
    const double bar = inquiry->rates[inquiry->rate_count * 3 / 4];
    for (struct pair *pair = inquiry->pairs; pair < inquiry->pairs + inquiry->pair_count; pair++) {
        if (inquiry->scope->units[pair->units[0]].judged && speed_level(pair->rate / bar) != LAG_NONE) {
            pair->failures = pair->passes;
            pair->passes = 0;
        }
    }
}

static void weigh(struct inquiry *inquiry)
{
    for (uint32_t i = 0; i < 2 * inquiry->pair_count; i++)
        inquiry->standings[inquiry->pairs[i / 2].units[i % 2]].good |= inquiry->pairs[i / 2].passes > 0;
    for (uint32_t i = 0; i < 2 * inquiry->pair_count; i++) {
        const struct pair *pair = &inquiry->pairs[i / 2];
        struct standing *standing = &inquiry->standings[pair->units[i % 2]];
        const int32_t partner = pair->units[1 - i % 2];
        standing->failure = pair->evidence != NULL ? pair->evidence : standing->failure;
        standing->partners += pair->failures > 0;
        if (pair->failures > 0 && inquiry->standings[partner].good) {
            standing->good_partners++;
            standing->retested |= pair->retested;
            standing->evidence = pair->evidence;
        }
    }
}

static void release(struct inquiry *inquiry)
{
    free(inquiry->pairs);
    free(inquiry->standings);
    free(inquiry->rates);
    *inquiry = (struct inquiry){inquiry->scope, inquiry->check, inquiry->metric, inquiry->kind,
                                .has_culprit = inquiry->has_culprit};
}

static bool hear_evidence(struct inquiry *inquiry)
{
    const struct scope *scope = inquiry->scope;
    inquiry->pairs = calloc(scope->ledger.trial_count + 1, sizeof *inquiry->pairs);
    inquiry->standings = calloc(scope->unit_count, sizeof *inquiry->standings);
    inquiry->rates = calloc(scope->unit_count, sizeof *inquiry->rates);
    if (inquiry->pairs == NULL || inquiry->standings == NULL || inquiry->rates == NULL) {
        release(inquiry);
        return false;
    }
    choose_units(inquiry);
    collect_pairs(inquiry);
    if (inquiry_is_about_speed(inquiry))
        fail_slow_pairs(inquiry);
    weigh(inquiry);
    return true;
}

bool inquiry_open(struct inquiry *inquiry, const struct scope *scope)
{
    *inquiry = (struct inquiry){.scope = scope, .metric = METRIC_COUNT};
    return scope->unit_count > 0 && (find_fault(inquiry) || find_speed(inquiry) || find_network(inquiry)) &&
           hear_evidence(inquiry);
}

bool inquiry_next(struct inquiry *inquiry)
{
    const struct scope *scope = inquiry->scope;
    for (int32_t unit = 0; unit < (int32_t)scope->unit_count; unit++)
        inquiry->has_culprit |=
            inquiry_is_guilty(inquiry, unit) &&
            speed_level(inquiry_ratio(inquiry, unit, inquiry->standings[unit].rate)) == LAG_FAIL;
    release(inquiry);
    if (!inquiry_is_about_speed(inquiry))
        return false;
    while (++inquiry->kind < scope->unit_count) {
        if (is_first_of_its_kind(scope, inquiry->kind))
            return hear_evidence(inquiry);
    }
    inquiry->kind = 0;
    return inquiry->metric != METRIC_RAIL_RATE && !inquiry->has_culprit && find_slow_rail(inquiry) &&
           hear_evidence(inquiry);
}

const struct pair *inquiry_pair(const struct inquiry *inquiry, int32_t unit_a, int32_t unit_b)
{
    const struct pair key = pair_of(unit_a, unit_b);
    return bsearch(&key, inquiry->pairs, inquiry->pair_count, sizeof key, by_units);
}

bool inquiry_is_guilty(const struct inquiry *inquiry, int32_t unit)
{
    const struct standing *standing = &inquiry->standings[unit];
    return standing->counts && !standing->good && standing->good_partners >= 2 &&
           (standing->retested || !inquiry_is_about_speed(inquiry));
}

int32_t inquiry_rail_suspect(const struct inquiry *inquiry, const struct trial *trial)
{
    const bool is_rail = trial->purpose == PURPOSE_RAIL && trial->check == inquiry->check;
    return is_rail && inquiry_is_guilty(inquiry, trial->units[0]) ? trial->units[0] : NO_UNIT;
}

double inquiry_ratio(const struct inquiry *inquiry, int32_t unit, double rate)
{
    if (inquiry->rate_count < 2)
        return 1;
    const uint32_t middle = (inquiry->rate_count - 1) / 2;
    return rate / inquiry->rates[middle + (inquiry->standings[unit].rate <= inquiry->rates[middle])];
}

enum link_state inquiry_link(const struct inquiry *inquiry, const struct pair *pair)
{
    const struct standing *a = &inquiry->standings[pair->units[0]];
    const struct standing *b = &inquiry->standings[pair->units[1]];
    if (pair->failures == 0 || !a->good || !b->good || !a->counts || !b->counts)
        return LINK_FINE;
    /* Healthy fabrics have nearer and farther pairs, so a link that would only warn is let be. */
    if (inquiry_is_about_speed(inquiry) &&
        speed_level(inquiry_ratio(inquiry, pair->units[0], pair->rate)) != LAG_FAIL)
        return LINK_FINE;
    return pair->passes > 0 ? LINK_FLAKY : pair->failures > 1 ? LINK_BAD : LINK_IN_DOUBT;
}
