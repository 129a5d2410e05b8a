/* Trains a small residual network as mini_gpt is trained. Its long sums and its gathers from neighbouring
 * pixels use the GPU in other ways. Misses cuDNN's own kernels. */
#include "worker/checks/checks.h"
#include "worker/model/training.h"

void check_resnet(struct task *task)
{
    agreement_check(task, model_resnet, METRIC_RESNET_STEP);
}
