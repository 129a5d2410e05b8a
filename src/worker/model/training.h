/* The one training loop: a few steps of AdamW on one seeded batch. */
#pragma once

#include "worker/model/model.h"
#include "worker/vendor/gpu.h"

struct placed_model {
    struct model model;
    CUdeviceptr values[REGION_COUNT];
    CUdeviceptr gradients[REGION_COUNT];
    uint32_t partner; /* the rank with the other half */
};

CUdeviceptr passes_address(const struct placed_model *placed, struct tensor tensor);

/* Starts both passes, which leave the losses and all gradients. Does not wait. */
void passes_run(struct task *task, const struct placed_model *placed);

enum { TRAINING_STEPS = 4 };

struct trainer {
    struct placed_model placed;
    CUdeviceptr moments;
    CUdeviceptr digest;
    double best_seconds; /* of the timed steps */
};

struct course {
    uint32_t data; /* which batch */
    bool parallel; /* averages the gradients and the loss over the group */
    bool timed;
    bool drilled;     /* a weight gets the drill's flip */
    float *gradients; /* if set, gets those of the first step */
};

struct trained {
    double losses[TRAINING_STEPS];
    uint64_t digest; /* of the weights and gradients of every step */
};

/* Builds the model at the size that all ranks of the step agree on, and allocates. */
void training_open(struct task *task, struct trainer *trainer,
                   void (*build)(struct model *model, uint32_t shrink));

/* Host memory for the caller to free. NULL if the task has stopped. */
void *training_allocate(struct task *task, uint64_t count, uint64_t size);

/* Puts the first weights and a batch in place. */
void training_reset(struct task *task, const struct trainer *trainer, uint32_t data);

/* Trains from the first weights. */
struct trained training_run(struct task *task, struct trainer *trainer, struct course course);

/* Records wrong_result, with these record flags, unless the loss is finite and falls. */
void training_judge(struct task *task, const struct trained *trained, uint32_t flags);

/* Holds a model's training to its own rerun; or in a group to like GPUs, and to the other ranks of a
 * data-parallel run. */
void agreement_check(struct task *task, void (*build)(struct model *model, uint32_t shrink),
                     enum metric step_time);
