/* Sums a buffer over all ranks, exactly, and times small and large sums.
 * Catches corrupt, slow or stuck links on NCCL's rings and trees. Misses the links that those do not use. */
#include "checks/checks.h"
#include "common/util.h"
#include "worker/exchange.h"

enum { SAMPLES = 3, SUMS_PER_SAMPLE = 4, SMALL_BYTES = 16 };

static double time_sums(struct task *task, struct exchange *exchange)
{
    double best_seconds = 0;
    for (uint32_t sample = 0; task_repeat(task, sample, SAMPLES); sample++) {
        exchange_prepare(task, exchange, PAYLOAD_FLOATS);
        /* Untimed: it lines the ranks up, so that waiting for a late one is not taken for slowness. */
        exchange_allreduce(task, exchange);
        gpu_timer_start(task);
        for (uint32_t i = 0; i < SUMS_PER_SAMPLE; i++)
            exchange_allreduce(task, exchange);
        gpu_timer_stop(task, &best_seconds);
        exchange_verify_sum(task, exchange);
    }
    return best_seconds / SUMS_PER_SAMPLE;
}

void check_allreduce(struct task *task)
{
    const struct group *group = &task->step->group;
    struct exchange exchange = exchange_open(task, group->message_bytes);
    exchange_prepare(task, &exchange, PAYLOAD_WORDS);
    exchange_allreduce(task, &exchange);
    exchange_verify_sum(task, &exchange);

    const double bus_bytes = (double)exchange.bytes * 2 * (group->size - 1) / group->size;
    record_measure(task->record, METRIC_ALLREDUCE_RATE, bus_bytes / 1e9 / time_sums(task, &exchange));
    exchange.bytes = SMALL_BYTES;
    const double small_seconds = time_sums(task, &exchange);
    if (small_seconds > 0)
        record_measure(task->record, METRIC_ALLREDUCE_LATENCY, small_seconds * 1e6);
}
