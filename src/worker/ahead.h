/* Starts the libraries while earlier checks run: cuBLASLt's planning, and a lone rank's communicator. */
#pragma once

#include "worker/task/task.h"

/* After each step. It starts them once `launch`, whose figure they would lower, is over. */
void ahead_start(struct task *task);

/* Before each step on the GPU. Waits for what the step needs or would be disturbed by, and frees the memory
 * that a burn holds in its way. A failure in the
 * background becomes that of the check which it was for. False if the task has stopped. */
bool ahead_meet(struct task *task);
