/* The verdict: a function of the records and the options, and of nothing else. */
#pragma once

#include "supervisor/coverage.h"
#include "supervisor/findings.h"

struct verdict {
    enum status status;
    int32_t exit_code;
    struct finding lead;            /* REASON_OK on a pass */
    const struct finding *findings; /* the lead first */
    uint32_t finding_count;
    struct coverage checks[CHECK_COUNT];
    double metrics[METRIC_COUNT]; /* negative where there is none */
    struct buffer storage;
};

void verdict_reach(const struct run *run, struct verdict *verdict);
void verdict_free(struct verdict *verdict);

/* A check's state on one rank, with the findings that name its GPU. */
enum state verdict_rank_state(const struct run *run, const struct verdict *verdict, uint32_t rank,
                              enum check check);
