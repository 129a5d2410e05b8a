/* Runs matrix products on one stream and all-reduces on another, as a training step does, and verifies both.
 * Catches faults that need both loads together. Misses those that need them for long. */
#include "checks/checks.h"
#include "worker/exchange.h"
#include "worker/product.h"

enum { SAMPLES = 3, PRODUCTS = 16 };

static void multiply_aside(struct task *task, struct product *product, uint32_t count)
{
    struct gpu *gpu = task->gpu;
    CUstream main_stream = gpu->stream;
    gpu->stream = gpu->side_stream;
    for (uint32_t i = 0; i < count; i++) {
        product_multiply(task, product);
        product_compare(task, product);
    }
    gpu->stream = main_stream;
}

static void run_together(struct task *task, struct exchange *exchange, struct product *product,
                         double *best_seconds)
{
    exchange_prepare(task, exchange, &exchange_sum);
    exchange_each(task, exchange, exchange_sum.run, 0, 1); /* lines the ranks up */
    gpu_wait(task);
    multiply_aside(task, product, PRODUCTS);
    gpu_timer_start(task);
    exchange_each(task, exchange, exchange_sum.run, 1, EXCHANGE_RUNS);
    gpu_timer_stop(task, best_seconds);
    (void)CU(task, StreamSynchronize, task->gpu->side_stream);
    product_judge(task, product);
    exchange_each(task, exchange, exchange_sum.verify, 0, EXCHANGE_RUNS);
}

void check_overlap(struct task *task)
{
    struct exchange exchange = exchange_open(task, task->step->group.message_bytes);
    const struct shape full = product_square(task, PRODUCT_DEPTH_LIMIT);
    struct product product;
    double unjudged_seconds = 0;
    double best_seconds = 0;
    product_open(task, &product, product_square(task, full.depth / 2));
    /* Loading cuBLASLt's kernel while one of NCCL's runs could deadlock. */
    product_multiply(task, &product);
    product_verify(task, &product);
    run_together(task, &exchange, &product, &unjudged_seconds);
    exchange.floats = true;
    for (uint32_t sample = 0; task_repeat(task, sample, SAMPLES); sample++)
        run_together(task, &exchange, &product, &best_seconds);
    product_close(&product);
    record_measure(task->record, METRIC_OVERLAP_RATE,
                   (EXCHANGE_RUNS - 1) * exchange_sum.bus_bytes(&exchange) / 1e9 / best_seconds);
}
