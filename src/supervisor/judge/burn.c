/* The verdict on a burn as a whole. The node's ledger has its slices' failures and its mean speed. */
#include "supervisor/judge/findings.h"

enum { LASTING_SAMPLES = 8 }; /* of throttling */

static void judge_throttling(const struct run *run, uint32_t rank, struct buffer *findings)
{
    const struct burner *burner = &run->burn.burners[rank];
    const bool ends_throttled = run->burn.state == BURN_OVER && burner->state != BURNER_OUT &&
                                burner->throttling.samples >= THROTTLED_SAMPLES &&
                                burn_mean(&burner->latest, METRIC_BURN_THROTTLED) > 0;
    const struct throttling *spell = ends_throttled ? &burner->throttling : &burner->longest;
    if (ends_throttled || spell->samples >= LASTING_SAMPLES)
        findings_add(
            &run->node, findings, CHECK_BURN, (int32_t)rank,
            finding_of(REASON_THROTTLED, LEVEL_FAIL,
                       "slowed down in %u samples, after %.0f s of burning: %s, at %u MHz and %.0f C",
                       spell->samples, (double)spell->burnt_ms / 1e3,
                       slowdown_name(spell->conditions.clock_events), spell->conditions.clock_mhz,
                       spell->celsius));
}

static void judge_decline(const struct run *run, uint32_t rank, struct buffer *findings)
{
    const struct burner *burner = &run->burn.burners[rank];
    const struct figure early = {METRIC_BURN_RATE, burn_mean(&burner->early, METRIC_BURN_RATE),
                                 .conditions = burner->early_conditions};
    const struct figure late = {METRIC_BURN_RATE, burn_mean(&burner->late, METRIC_BURN_RATE),
                                .conditions = run->node.conditions[rank]};
    struct lag lag = {0};
    if (run->burn.state == BURN_OVER && burner->state != BURNER_OUT && late.value > 0 &&
        !LIBRARY_WAS_REPLACED(run->node.library[rank].failure.library_failed))
        peers_compare(&lag, &late, &early, peer_shares, "its start: it has sagged from %.0f", early.value);
    if (lag.level != LEVEL_NONE)
        findings_add(&run->node, findings, CHECK_BURN, (int32_t)rank, lag.finding);
}

static int64_t shortfall_ms(const struct run *run)
{
    return run->burn.state == BURN_OVER && !run->burn.abandoned ? run->options.burn_ms - run->burn.burnt_ms
                                                                : 0;
}

bool burn_fell_short(const struct run *run)
{
    return shortfall_ms(run) > run->options.burn_ms / 10 + LAST_SLICE_MS / 4;
}

void burn_add_findings(const struct run *run, struct buffer *findings)
{
    for (uint32_t rank = 0; rank < run->node.rank_count; rank++) {
        judge_throttling(run, rank, findings);
        if (gpu_is_judged(&run->node, rank))
            judge_decline(run, rank, findings);
    }
    if (burn_fell_short(run))
        findings_add(&run->node, findings, CHECK_BURN, NO_RANK,
                     finding_advised(finding_of(REASON_NOT_TESTED, LEVEL_FAIL,
                                                "only %.1f s of the burn fitted the budget",
                                                (double)run->burn.burnt_ms / 1e3),
                                     "raise --budget"));
    else if (shortfall_ms(run) > 0)
        FINDINGS_ADD(&run->node, findings, CHECK_BURN, REASON_BUDGET_EXCEEDED, LEVEL_WARN,
                     "the burn was shortened by %.1f s to fit the budget", (double)shortfall_ms(run) / 1e3);
}
