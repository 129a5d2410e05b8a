/* NVML, loaded at run time. What it cannot tell stays unknown. */
#pragma once

#include "worker/task.h"

/* Adds the driver's version and, per GPU, nvidia-smi's index, the serial number and what others hold. */
void management_describe(struct task *task, struct survey *survey);
