/* Runs one unit's work on all multiprocessors, and names the one that gets it wrong. */
#pragma once

#include "kernels/sm.h"
#include "worker/vendor/gpu.h"

enum { MULTIPROCESSOR_LIMIT = 1024 };

struct probe {
    struct sm_args args;
    uint32_t blocks;
    uint64_t answer;
    bool seen[MULTIPROCESSOR_LIMIT];
    uint32_t seen_count; /* the multiprocessors that have done this unit's work right */
};

bool probe_has_unit(const struct task *task, enum sm_part unit);
struct probe probe_open(struct task *task);
void probe_choose(struct task *task, struct probe *probe, enum sm_part unit);

/* Does not wait. */
void probe_run(struct task *task, const struct probe *probe);

void probe_judge(struct task *task, struct probe *probe);

/* Runs and judges one unit until every multiprocessor has done it, or a few times. Returns how many have. */
uint32_t probe_unit(struct task *task, struct probe *probe, enum sm_part unit, bool drilled);

/* Runs and judges each unit that the GPU has, the tensor cores last. Returns how many multiprocessors did
 * them all. */
uint32_t probe_every_unit(struct task *task, struct probe *probe);

/* Of one run of SM_TENSOR. */
double probe_operations(const struct probe *probe);
