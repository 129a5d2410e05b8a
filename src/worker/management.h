/* NVML, loaded at run time. What it cannot tell stays unknown. */
#pragma once

#include "worker/task.h"

/* Adds the driver's version and, per GPU, nvidia-smi's index, the serial number and what others hold. */
void management_describe(struct task *task, struct survey *survey);

/* From the first call on, ECC errors and Xids on this worker's GPU count as new. */
void management_watch(struct task *task);

/* Records the sensors, and any new ECC error or Xid. Call it under load. */
void management_sample(struct task *task);
