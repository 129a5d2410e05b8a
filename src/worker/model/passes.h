/* A model's forward and backward passes on the GPU. */
#pragma once

#include "worker/model/model.h"
#include "worker/vendor/gpu.h"

struct placed_model {
    struct model model;
    CUdeviceptr values[REGION_COUNT];
    CUdeviceptr gradients[REGION_COUNT];
    uint32_t partner; /* the rank with the other half */
};

/* Allocates its buffers. */
void passes_place(struct task *task, struct placed_model *placed);

CUdeviceptr passes_address(const struct placed_model *placed, struct tensor tensor);

/* Starts both passes, which leave the losses and all gradients. Does not wait. */
void passes_run(struct task *task, const struct placed_model *placed);
