/* Runs one unit's work on all multiprocessors, and names the one that gets it wrong. */
#pragma once

#include "kernels/sm.h"
#include "worker/vendor/gpu.h"

struct probe {
    struct sm_args args;
    uint32_t blocks;
};

bool probe_has_unit(const struct task *task, enum sm_part unit);
struct probe probe_open(struct task *task);

/* Runs and judges one unit until every multiprocessor has done it, or a few times. Returns how many have. It
 * times the runs unless `best_seconds` is NULL. */
uint32_t probe_unit(struct task *task, struct probe *probe, enum sm_part unit, bool drilled,
                    double *best_seconds);
