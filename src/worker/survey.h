#pragma once

#include "worker/task/task.h"

/* Loads the driver and lists the GPUs that it shows, in nvidia-smi's order, without opening a context. */
void survey_take(struct task *task, struct survey *survey);

/* Adds the driver's version, the lost GPUs, and what must be known of each GPU before a context. */
void inventory_describe(struct task *task, struct survey *survey);

/* After cuInit has failed: adds the lost GPUs, and the facts that may tell why. Bad memory goes into the
 * record. */
void inventory_explain(struct task *task, struct survey *survey);
