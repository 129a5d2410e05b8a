#include "supervisor/judge/isolation.h"

bool isolation_is_about_speed(const struct isolation *isolation)
{
    return isolation->metric != METRIC_COUNT;
}

static bool find_fault(struct isolation *isolation)
{
    const struct ledger *ledger = &isolation->scope->ledger;
    const struct trial *failed =
        FIRST_OF(trial, ledger->trials, ledger->trial_count,
                 trial_outcome(ledger, trial).kind == OUTCOME_GROUP_FAILED &&
                     trial->purpose != PURPOSE_RAIL && trial->purpose != PURPOSE_WITHOUT);
    isolation->check = failed != NULL ? failed->check : isolation->check;
    return failed != NULL;
}

static bool ask_about_speed(struct isolation *isolation, enum metric metric)
{
    if (scope_value(isolation->scope, metric) < 0)
        return false;
    isolation->check = metrics[metric].check;
    isolation->metric = metric;
    return true;
}

/* An all-reduce need not use every adapter, so a slow one may show only on its rail. */
static bool find_slow_rail(struct isolation *isolation)
{
    const struct ledger *ledger = &isolation->scope->ledger;
    const struct trial *trial = ledger_find(ledger, CHECK_MULTI_ALLREDUCE, PURPOSE_FIRST, NO_RANK);
    const double slowest = ledger_value(trial, METRIC_RAIL_RATE);
    for (uint32_t i = 0; slowest >= 0 && i < trial->count; i++) {
        const struct entry *entry = &ledger->entries[trial->first + i];
        const double rate = record_value(&entry->record, METRIC_RAIL_RATE);
        if (rate >= 0 && peers_level(slowest / rate) != LEVEL_NONE &&
            isolation->scope->units[scope_unit_of(isolation->scope, entry->assignment.rank)].judged)
            return ask_about_speed(isolation, METRIC_RAIL_RATE);
    }
    return false;
}

static bool lags(struct isolation *isolation, enum metric metric, bool tolerated)
{
    const enum check check = metrics[metric].check;
    return metrics[metric].kind == KIND_SPEED &&
           isolation->scope->options->tolerated[checks[check].slow] == tolerated &&
           group_lag(isolation->scope, check).level != LEVEL_NONE && ask_about_speed(isolation, metric);
}

/* What slows one collective slows the others, and the all-reduce is the one that jobs wait for. */
static bool find_lag(struct isolation *isolation, bool tolerated)
{
    bool found = lags(isolation, METRIC_ALLREDUCE_RATE, tolerated);
    for (enum metric metric = 0; metric < METRIC_COUNT && !found; metric++)
        found = lags(isolation, metric, tolerated);
    return found;
}

/* Nodes are always compared, unless all share their GPUs. A node's GPUs are only when the whole lags: PCIe
 * makes healthy pairs differ. */
static bool find_speed(struct isolation *isolation)
{
    const bool compared = isolation->scope->across &&
                          ANY_OF(unit, isolation->scope->units, isolation->scope->unit_count, unit->judged);
    return find_lag(isolation, false) || find_lag(isolation, true) ||
           (compared && (ask_about_speed(isolation, METRIC_ALLREDUCE_RATE) || find_slow_rail(isolation)));
}

static bool are_alike(const struct unit *a, const struct unit *b)
{
    return unit_rank_count(a) == unit_rank_count(b) && a->judged == b->judged && a->clique == b->clique &&
           strcmp(a->gpu->model, b->gpu->model) == 0;
}

static bool takes_in(const struct isolation *isolation, uint32_t unit)
{
    const struct unit *units = isolation->scope->units;
    return !isolation_is_about_speed(isolation) ||
           (are_alike(&units[isolation->kind], &units[unit]) &&
            !(isolation->metric == METRIC_RAIL_RATE && isolation->results[unit].found_slow));
}

static void choose_units(struct isolation *isolation)
{
    const struct scope *scope = isolation->scope;
    for (uint32_t i = 0; i < scope->unit_count; i++)
        isolation->results[i] =
            (struct unit_result){takes_in(isolation, i), .found_slow = isolation->results[i].found_slow};
    FOR_EACH_SUSPECT_ENTRY (entry, &scope->ledger) {
        if (diagnose(entry).own)
            isolation->results[scope_unit_of(scope, entry->assignment.rank)].counts = false;
    }
    isolation->counted = COUNT_IF(result, isolation->results, scope->unit_count, result->counts);
}

static int by_units(const void *left, const void *right)
{
    const int32_t *a = ((const struct pair *)left)->units;
    const int32_t *b = ((const struct pair *)right)->units;
    return a[0] != b[0] ? a[0] - b[0] : a[1] - b[1];
}

static void merge_repeats(struct isolation *isolation)
{
    uint32_t kept = 0;
    qsort(isolation->pairs, isolation->pair_count, sizeof *isolation->pairs, by_units);
    for (uint32_t i = 0; i < isolation->pair_count; i++) {
        const struct pair pair = isolation->pairs[i];
        if (kept == 0 || by_units(&isolation->pairs[kept - 1], &pair) != 0) {
            isolation->pairs[kept++] = pair;
            continue;
        }
        struct pair *sum = &isolation->pairs[kept - 1];
        sum->passes += pair.passes;
        sum->failures += pair.failures;
        sum->retested |= pair.retested;
        sum->rate = MAX(sum->rate, pair.rate);
        sum->evidence = sum->evidence != NULL ? sum->evidence : pair.evidence;
    }
    isolation->pair_count = kept;
}

static void collect_pairs(struct isolation *isolation)
{
    const struct ledger *ledger = &isolation->scope->ledger;
    for (uint32_t i = 0, round = 0; i < ledger->trial_count; i++) {
        const struct trial *trial = &ledger->trials[i];
        if (trial->check != isolation->check ||
            (trial->purpose != PURPOSE_PAIRING && trial->purpose != PURPOSE_RETEST) ||
            !takes_in(isolation, (uint32_t)trial->units[0]))
            continue;
        isolation->rounds += trial->round != round;
        round = trial->round;
        const struct outcome outcome = trial_outcome(ledger, trial);
        const double rate = isolation_is_about_speed(isolation) ? ledger_value(trial, isolation->metric) : 0;
        const struct pair pair = {{trial->units[0], trial->units[1]},
                                  .passes = outcome.kind == OUTCOME_PASSED,
                                  .failures = outcome.kind == OUTCOME_GROUP_FAILED,
                                  .retested = trial->purpose == PURPOSE_RETEST,
                                  .rate = MAX(rate, 0),
                                  .evidence = outcome.evidence};
        if (pair.passes + pair.failures > 0)
            isolation->pairs[isolation->pair_count++] = pair;
    }
    merge_repeats(isolation);
}

/* A slow unit also drags down the figures of its partners, until they have met a better one. So pairs are
 * held to the upper quartile here, while the verdict on a unit uses the median. */
static void fail_slow_pairs(struct isolation *isolation)
{
    for (uint32_t i = 0; i < 2 * isolation->pair_count; i++) {
        struct unit_result *result = &isolation->results[isolation->pairs[i / 2].units[i % 2]];
        result->rate = MAX(result->rate, isolation->pairs[i / 2].rate);
    }
    for (uint32_t i = 0; i < isolation->scope->unit_count; i++) {
        if (isolation->results[i].rate > 0)
            isolation->rates[isolation->rate_count++] = isolation->results[i].rate;
    }
    sort_ascending(isolation->rates, isolation->rate_count);
    const double bar = isolation->rates[isolation->rate_count * 3 / 4];
    for (struct pair *pair = isolation->pairs; pair < isolation->pairs + isolation->pair_count; pair++) {
        if (isolation->scope->units[pair->units[0]].judged && peers_level(pair->rate / bar) != LEVEL_NONE) {
            pair->failures = pair->passes;
            pair->passes = 0;
        }
    }
}

static void weigh(struct isolation *isolation)
{
    for (uint32_t i = 0; i < 2 * isolation->pair_count; i++)
        isolation->results[isolation->pairs[i / 2].units[i % 2]].good |= isolation->pairs[i / 2].passes > 0;
    for (uint32_t i = 0; i < 2 * isolation->pair_count; i++) {
        const struct pair *pair = &isolation->pairs[i / 2];
        struct unit_result *result = &isolation->results[pair->units[i % 2]];
        const int32_t partner = pair->units[1 - i % 2];
        result->failure = pair->evidence != NULL ? pair->evidence : result->failure;
        result->partners += pair->failures > 0;
        isolation->any_good |= result->good && result->counts;
        if (pair->failures > 0 && isolation->results[partner].good) {
            result->good_partners++;
            result->retested |= pair->retested;
            if (pair->evidence != NULL) {
                result->failures[fault_kind_of(pair->evidence)] += pair->failures;
                result->evidence[fault_kind_of(pair->evidence)] = pair->evidence;
            }
        }
    }
}

static bool release(struct isolation *isolation)
{
    free(isolation->pairs);
    free(isolation->results);
    free(isolation->rates);
    return false;
}

static bool read_trials(struct isolation *isolation)
{
    isolation->rounds = isolation->pair_count = isolation->rate_count = 0;
    isolation->any_good = false;
    choose_units(isolation);
    collect_pairs(isolation);
    if (isolation_is_about_speed(isolation))
        fail_slow_pairs(isolation);
    weigh(isolation);
    return true;
}

bool isolation_open(struct isolation *isolation, const struct scope *scope)
{
    *isolation = (struct isolation){scope, .check = CHECK_NETWORK, .metric = METRIC_COUNT};
    /* The network check is made of pairs from the start. */
    if (scope->unit_count == 0 ||
        !(find_fault(isolation) || find_speed(isolation) || scope_runs(scope, CHECK_NETWORK)))
        return false;
    isolation->pairs = calloc(scope->ledger.trial_count + 1, sizeof *isolation->pairs);
    isolation->results = calloc(scope->unit_count, sizeof *isolation->results);
    isolation->rates = calloc(scope->unit_count, sizeof *isolation->rates);
    return isolation->pairs != NULL && isolation->results != NULL && isolation->rates != NULL
               ? read_trials(isolation)
               : release(isolation);
}

bool isolation_next(struct isolation *isolation)
{
    const struct scope *scope = isolation->scope;
    if (!isolation_is_about_speed(isolation))
        return release(isolation);
    for (int32_t unit = 0; unit < (int32_t)scope->unit_count && isolation->metric != METRIC_RAIL_RATE;
         unit++) {
        const enum level level = level_under(isolation_shares(isolation),
                                             isolation_ratio(isolation, unit, isolation->results[unit].rate));
        if (!isolation_is_guilty(isolation, unit) || level == LEVEL_NONE)
            continue;
        isolation->results[unit].found_slow = true;
        isolation->has_culprit |=
            options_fail(scope->options, checks[isolation->check].slow, level == LEVEL_WARN);
    }
    while (++isolation->kind < scope->unit_count) {
        if (!ANY_OF(earlier, scope->units, isolation->kind,
                    are_alike(earlier, &scope->units[isolation->kind])))
            return read_trials(isolation);
    }
    isolation->kind = 0;
    return isolation->metric != METRIC_RAIL_RATE && !isolation->has_culprit && find_slow_rail(isolation)
               ? read_trials(isolation)
               : release(isolation);
}

const struct pair *isolation_pair(const struct isolation *isolation, int32_t unit_a, int32_t unit_b)
{
    const struct pair key = {.units = {MIN(unit_a, unit_b), MAX(unit_a, unit_b)}};
    return bsearch(&key, isolation->pairs, isolation->pair_count, sizeof key, by_units);
}

bool isolation_is_guilty(const struct isolation *isolation, int32_t unit)
{
    const struct unit_result *result = &isolation->results[unit];
    return result->counts && !result->good && result->good_partners >= 2 &&
           (result->retested || !isolation_is_about_speed(isolation));
}

int32_t isolation_rail_suspect(const struct isolation *isolation, const struct trial *trial)
{
    const bool is_rail = trial->purpose == PURPOSE_RAIL && trial->check == isolation->check;
    return is_rail && isolation_is_guilty(isolation, trial->units[0]) ? trial->units[0] : NO_UNIT;
}

double isolation_ratio(const struct isolation *isolation, int32_t unit, double rate)
{
    if (isolation->rate_count < 2)
        return 1;
    const uint32_t middle = (isolation->rate_count - 1) / 2;
    return rate / isolation->rates[middle + (isolation->results[unit].rate <= isolation->rates[middle])];
}

struct floor isolation_shares(const struct isolation *isolation)
{
    return (struct floor){peer_shares.value, isolation->scope->across ? 0.7001 : peer_shares.failing};
}

enum link_state isolation_link(const struct isolation *isolation, const struct pair *pair)
{
    const struct unit_result *a = &isolation->results[pair->units[0]];
    const struct unit_result *b = &isolation->results[pair->units[1]];
    if (pair->failures == 0 || !a->good || !b->good || !a->counts || !b->counts)
        return LINK_FINE;
    /* Healthy fabrics have nearer and farther pairs, so a link that would only warn is let be. */
    if (isolation_is_about_speed(isolation) &&
        peers_level(isolation_ratio(isolation, pair->units[0], pair->rate)) != LEVEL_FAIL)
        return LINK_FINE;
    return pair->passes > 0 ? LINK_FLAKY : pair->failures > 1 ? LINK_BAD : LINK_IN_DOUBT;
}
