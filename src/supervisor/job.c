#include "supervisor/job.h"

#include "common/util.h"
#include "kernels/kernels.h"

enum {
    LEAST_PATIENCE_MS = 2000,
    MOST_START_PATIENCE_MS = 120000, /* eight GPUs without persistence mode can take tens of seconds */
    MOST_WORK_PATIENCE_MS = 30000,
    HURRY_BELOW_MS = 1000, /* less than the rest of a healthy battery takes */
};

/* A retest gets less time to start, since placing a hang takes several of them. */
static struct patience patience_for(int64_t budget_ms, enum purpose purpose)
{
    const int64_t start_share = purpose == PURPOSE_PAIRING || purpose == PURPOSE_RETEST ? 4 : 2;
    return (struct patience){
        .start_ms = (uint32_t)CLAMP(budget_ms / start_share, LEAST_PATIENCE_MS, MOST_START_PATIENCE_MS),
        .work_ms = (uint32_t)CLAMP(budget_ms / 10, LEAST_PATIENCE_MS, MOST_WORK_PATIENCE_MS),
    };
}

struct job job_new(const struct options *options, int64_t budget_ms, int64_t left_ms,
                   const struct trial *trial)
{
    const bool first = trial->purpose == PURPOSE_FIRST;
    const bool second_look = trial->purpose == PURPOSE_CONFIRM || trial->purpose == PURPOSE_RETEST;
    /* Rehearsing ranks take turns on one GPU, which makes repetitions slow and their times meaningless. */
    const bool least = options->rehearse > 0 || (left_ms < HURRY_BELOW_MS && !second_look);
    return (struct job){
        /* A first run's data depends on --seed alone, so that a fault can be repeated with --only. */
        .seed = scramble(scramble(options->seed) + trial->check) + (first ? 0 : trial->round),
        .check = trial->check,
        .flags = trial->purpose == PURPOSE_SURVEY ? STEP_SURVEY : 0,
        .effort = least ? EFFORT_LEAST : (second_look ? EFFORT_LONG : EFFORT_NORMAL),
        .limit_ms = (uint32_t)(MAX(left_ms, 0) / (CHECK_COUNT - trial->check)),
        .patience = patience_for(budget_ms, trial->purpose),
    };
}
