/* The worker: the only process that runs NVIDIA's code. It answers each step with one record until the
 * supervisor ends it, and never judges speed. */
#include "common/link.h"
#include "common/util.h"
#include "worker/ahead.h"
#include "worker/checks/checks.h"
#include "worker/host/interface.h"
#include "worker/host/settings.h"
#include "worker/survey.h"
#include "worker/task/background.h"
#include "worker/task/log.h"
#include "worker/vendor/comm.h"
#include "worker/vendor/sensors.h"
#include "worker/workloads/neighbours.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static struct progress *page;

static void (*const check_functions[CHECK_COUNT])(struct task *task) = {
#define X(id, name, ...) check_##name,
    CHECKS(X)
#undef X
};

/* Both drills are staged on the host, so they leave the GPU as it was. */
static void drill_hang_or_crash(struct task *task)
{
    const uint32_t drill = task->step->drill;
    if ((drill != DRILL_HANG && drill != DRILL_CRASH) || !task_enter(task, "the drill"))
        return;
    if (drill == DRILL_CRASH)
        abort();
    for (;;)
        pause();
}

static void run_check(struct task *task)
{
    const struct step *step = task->step;
    const bool on_gpu = !check_is(step->check, TRAIT_HOST);
    if (on_gpu && task_chose(task, CHECK_HEALTH))
        sensors_watch(task);
    const bool on_nccl = on_gpu && step->group.serial != 0;
    if ((on_gpu && !(gpu_open(task) && ahead_meet(task))) || (on_nccl && !comm_join(task)))
        return;
    drill_hang_or_crash(task);
    const bool explains = on_gpu && (step->flags & STEP_EXPLAIN) && !task_is_shared(task) &&
                          checks[step->check].slow != REASON_OK;
    if (explains && step->check != CHECK_BURN)
        neighbours_look(task);
    check_functions[step->check](task);
    if (explains)
        neighbours_look(task);
    if (on_nccl)
        transport_report(task);
    gpu_release(task);
}

static void answer(const struct step *step, struct link *link)
{
    static struct gpu gpu;
    struct record record = {0};
    struct task task = {step, &record, page, &gpu, link, .started_ms = clock_ms()};
    driver_await(&task);
    log_mark();
    settings_load(&task);
    if ((step->flags & STEP_SURVEY) && step->check == CHECK_DRIVER) {
        struct survey survey = {0};
        survey_take(&task, &survey);
        link_send(link, FRAME_SURVEY, &survey);
    } else if (step->flags & STEP_RESOLVE) {
        interface_resolve(&task);
    } else if (step->check < CHECK_COUNT) {
        run_check(&task);
        sensors_end_step(&task);
    }
    if (record_failed(&record))
        record.facts |= host_find_shortages();
    task_finish(&task);
    link_send(link, FRAME_RECORD, &record);
    ahead_start(&task);
}

/* The libraries' constructors take about as long as the driver's start, so this one comes before them. */
__attribute__((constructor(101))) static void begin(void)
{
    page = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED, WORKER_PROGRESS_FD, 0);
    if (page == MAP_FAILED) {
        fputs("selftest's worker can only be started by selftest\n", stderr);
        _exit(1);
    }
    page->beats++;
    prctl(PR_SET_NAME, WORKER_NAME);
    setvbuf(stdout, NULL, _IOLBF, 0);
    background_watch_crashes(page);
    if (page->for_a_gpu)
        driver_start(&(struct task){.step = &(struct step){0}});
}

int main(void)
{
    struct link link = {.fd = WORKER_LINK_FD};
    struct frame frame;
    while (link_receive(&link, &frame) && frame.type == FRAME_STEP)
        answer(&frame.as.step, &link);
    _exit(0); /* The libraries' exit handlers can hang. */
}
