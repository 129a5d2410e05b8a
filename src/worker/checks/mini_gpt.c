/* Trains a small transformer for a few steps: twice on each GPU, then on all of them.
 * Catches faults that need a real mix of kernels. Misses a steady fault on a GPU that has no like. */
#include "worker/checks/checks.h"
#include "worker/model/training.h"

void check_mini_gpt(struct task *task)
{
    agreement_check(task, model_gpt, METRIC_MINI_GPT_STEP);
}
