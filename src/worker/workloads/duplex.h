/* Verified copies between the host and the GPU, both ways at once. */
#pragma once

#include "worker/workloads/verify.h"

/* Copies for `duration_ms`, and at least once with each way timed. `scratch` is GPU memory of the host
 * buffer's size. Returns the GB/s of the slower way: its mean, or with `best` its best sample. */
double duplex_run(struct task *task, CUdeviceptr scratch, int64_t duration_ms, bool best);
