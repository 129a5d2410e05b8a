/* Copies seeded patterns from the GPU and back to it, and times each direction.
 * A second step has all GPUs copy both ways at once. Catches corrupt or degraded host links, and GPUs that
 * starve each other. */
#include "common/util.h"
#include "worker/checks/checks.h"
#include "worker/vendor/sensors.h"
#include "worker/workloads/duplex.h"

/* Several GPUs copy for long enough to overlap, however unevenly they start. */
enum { SAMPLES = 4, ALONE_MS = 6, TOGETHER_MS = 30 };

static void verify_on_host(struct task *task, const uint64_t *host, uint64_t words, struct pattern pattern)
{
    struct tally tally = {0};
    if (task->stopped)
        return;
    for (uint64_t i = 0; i < words; i++) {
        const uint64_t expected = pattern_word(pattern, i);
        if (host[i] != expected && tally.wrong++ == 0)
            tally = (struct tally){.wrong = 1, .index = i, .expected = expected, .actual = host[i]};
    }
    if (tally.wrong > 0)
        verify_report_words(task, "copy from the GPU", &tally);
}

void check_pcie(struct task *task)
{
    const uint64_t bytes = gpu_host_buffer_bytes(task);
    const struct span span = {gpu_allocate(task, bytes), bytes, 0};
    if (task->step->flags & STEP_LOAD) {
        const bool lone = task->step->flags & STEP_LONE;
        record_measure(task->record, METRIC_PCIE_DUPLEX,
                       duplex_run(task, span.address, lone ? ALONE_MS : TOGETHER_MS, lone));
        return;
    }
    uint64_t *host = gpu_host_buffer(task);
    double down_seconds = 0;
    double up_seconds = 0;
    for (uint32_t sample = 0, last = 0; !last && host != NULL && task_is_sound(task); sample++) {
        /* A new pattern each time, so that what the host buffer still holds cannot pass. */
        const struct pattern pattern = verify_new_pattern(task, sample);
        struct tally tally;
        verify_fill(task, span, pattern);
        if (task_drills(task, 0, 2))
            gpu_drill_flip(task, span.address, bytes);
        gpu_timer_start(task);
        (void)CU(task, MemcpyDtoHAsync, host, span.address, bytes, task->gpu->stream);
        gpu_timer_stop(task, &down_seconds);
        gpu_poison(task, span.address, bytes);
        last = !task_repeat(task, sample + 1, SAMPLES);
        gpu_timer_start(task);
        (void)CU(task, MemcpyHtoDAsync, span.address, host, bytes, task->gpu->stream);
        gpu_timer_stop_after(task, last ? sensors_sample_link : NULL, &up_seconds);
        if (task_drills(task, 1, 2))
            gpu_drill_flip(task, span.address, bytes);
        verify_compare(task, span, pattern);
        /* The CPU is slow at this. It looks only to tell the directions apart, and once in case they cancel.
         */
        const bool wrong = verify_found_wrong(task, &tally);
        if (wrong || last)
            verify_on_host(task, host, bytes / 8, pattern);
        if (wrong)
            verify_report_words(task, "copy to the GPU", &tally);
    }
    record_measure(task->record, METRIC_PCIE_H2D, (double)bytes / 1e9 / up_seconds);
    record_measure(task->record, METRIC_PCIE_D2H, (double)bytes / 1e9 / down_seconds);
}
