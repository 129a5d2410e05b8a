/* The NCCL communicator of the step's group. */
#pragma once

#include "common/link.h"
#include "worker/gpu.h"

#include <nccl.h>

struct comm {
    ncclComm_t nccl;
    uint32_t serial;
    double init_ms;
    uint64_t free_bytes_before;
};

extern struct comm comm;

/* Enqueues a collective, and shows the supervisor that this rank has entered it. */
#define COLLECTIVE(task, name, ...) \
    (comm_enter(task, "nccl" #name) && \
     comm_check(task, nccl##name(__VA_ARGS__, comm.nccl, (task)->gpu->stream)))

bool comm_enter(struct task *task, const char *call);
bool comm_check(struct task *task, ncclResult_t result);

/* Sets NCCL's environment. NCCL reads it once, so the first step decides, before any thread exists. */
void comm_configure(const struct step *step);

/* Joins the step's group, unless this worker is in it already. Rank 0 sends the group's id up `link`. */
bool comm_join(struct task *task, struct link *link);

/* Waits for the stream while watching for NCCL's errors, which would otherwise leave it waiting for ever. */
bool comm_wait(struct task *task);
