#include "worker/ahead.h"

#include "worker/host/settings.h"
#include "worker/products/shapes.h"
#include "worker/task/background.h"
#include "worker/task/log.h"
#include "worker/vendor/comm.h"

static struct background planning;
static struct background joining;

static void plan(struct task *task)
{
    if (CU(task, CtxSetCurrent, task->gpu->context))
        shapes_plan(task);
}

static void join(struct task *task)
{
    if (CU(task, CtxSetCurrent, task->gpu->context))
        comm_start_alone(task);
}

void ahead_start(struct task *task)
{
    const struct step *step = task->step;
    const enum check after = task_chose(task, CHECK_LAUNCH) ? CHECK_LAUNCH : CHECK_DRIVER;
    if (step->check != after || (step->flags & STEP_EXPLAIN) || !task->gpu->open || !task_is_sound(task))
        return;
    /* On a shared GPU, NCCL's memory would add to the other checks'. */
    if ((step->flags & STEP_LONE) && task_chose(task, CHECK_NCCL) && !task_is_shared(task)) {
        settings_for_group(task); /* now, while no other thread reads the environment */
        log_keep(background_start(&joining, task, join));
    }
    if (task_chose(task, CHECK_GEMM))
        background_start(&planning, task, plan);
}

/* A burn keeps nearly all the memory. NCCL takes more whenever it connects, so only a collective that has
 * already run on this communicator fits beside that. */
static void make_room(struct task *task)
{
    static uint32_t overlap_serial;
    const struct step *step = task->step;
    const bool fits =
        step->check == CHECK_BURN || (step->check == CHECK_OVERLAP && step->group.serial == overlap_serial);
    overlap_serial = step->check == CHECK_OVERLAP ? step->group.serial : overlap_serial;
    if (!fits && task->gpu->kept_count > 0) {
        task->gpu->kept_count = 0;
        gpu_release(task);
    }
}

bool ahead_meet(struct task *task)
{
    const struct step *step = task->step;
    /* These keep the best of several samples, and a figure that lags is taken again in peace. */
    const bool robust = !(step->flags & STEP_EXPLAIN) &&
                        (step->check == CHECK_PCIE || step->check == CHECK_SM || step->check == CHECK_GEMM);
    make_room(task);
    if (!robust) {
        background_wait(&planning, task);
        background_wait(&joining, task);
        log_keep(false);
    }
    if (step->check == CHECK_GEMM)
        background_finish(&planning, task);
    return step->group.serial != 0 ? background_finish(&joining, task) : !task->stopped;
}
