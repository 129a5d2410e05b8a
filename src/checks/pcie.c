/* Copies seeded patterns to the GPU and back, and times each direction. The far end verifies each.
 * Catches corrupt or degraded host links. Misses contention between GPUs behind one switch. */
#include "checks/checks.h"
#include "common/util.h"
#include "worker/sensors.h"
#include "worker/verify.h"

enum { SAMPLES = 3 };

static double copy_to_gpu(struct task *task, uint64_t *host, struct span span)
{
    const struct pattern pattern = verify_new_pattern(task, 0);
    double best_seconds = 0;
    for (uint64_t i = 0; i < span.bytes / 8; i++)
        host[i] = pattern_word(pattern, i);
    for (uint32_t sample = 0; task_repeat(task, sample, SAMPLES); sample++) {
        gpu_poison(task, span.address, span.bytes);
        gpu_timer_start(task);
        (void)CU(task, MemcpyHtoDAsync, span.address, host, span.bytes, task->gpu->stream);
        gpu_timer_stop(task, &best_seconds);
        if (task_drills(task, 0, 2))
            gpu_drill_flip(task, span.address, span.bytes);
        verify_compare(task, span, pattern);
        verify_words(task, "copy to the GPU");
    }
    return best_seconds;
}

static void verify_on_host(struct task *task, const uint64_t *host, uint64_t words, struct pattern pattern)
{
    struct tally tally = {0};
    for (uint64_t i = 0; i < words; i++) {
        const uint64_t expected = pattern_word(pattern, i);
        if (host[i] != expected && tally.wrong++ == 0)
            tally = (struct tally){.wrong = 1, .index = i, .expected = expected, .actual = host[i]};
    }
    if (tally.wrong > 0)
        verify_report_words(task, "copy from the GPU", &tally);
}

static double copy_from_gpu(struct task *task, uint64_t *host, struct span span)
{
    double best_seconds = 0;
    for (uint32_t sample = 0; task_repeat(task, sample, SAMPLES); sample++) {
        /* A new pattern each time, so that what the host buffer still holds cannot pass. */
        const struct pattern pattern = verify_new_pattern(task, sample + 1);
        verify_fill(task, span, pattern);
        if (task_drills(task, 1, 2))
            gpu_drill_flip(task, span.address, span.bytes);
        gpu_timer_start(task);
        (void)CU(task, MemcpyDtoHAsync, host, span.address, span.bytes, task->gpu->stream);
        gpu_timer_stop_after(task, task_repeat(task, sample + 1, SAMPLES) ? NULL : sensors_sample_link,
                             &best_seconds);
        if (!task->stopped)
            verify_on_host(task, host, span.bytes / 8, pattern);
    }
    return best_seconds;
}

void check_pcie(struct task *task)
{
    const uint64_t bytes = task_size(task, 32 * MIB, 64);
    const struct span span = {gpu_allocate(task, bytes), bytes, 0};
    void *host;
    if (!CU(task, MemHostAlloc, &host, bytes, 0))
        return;
    record_measure(task->record, METRIC_PCIE_H2D, (double)bytes / 1e9 / copy_to_gpu(task, host, span));
    record_measure(task->record, METRIC_PCIE_D2H, (double)bytes / 1e9 / copy_from_gpu(task, host, span));
    (void)CU(task, MemFreeHost, host);
}
