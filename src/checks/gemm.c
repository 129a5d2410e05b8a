/* Times square matrix products, and holds every element of each to a known answer.
 * Catches wrong or slow tensor cores. Misses the other number types, and faults that need heat. */
#include "checks/checks.h"
#include "worker/product.h"
#include "worker/sensors.h"

enum { SAMPLES = 10 };

static const enum metric speed_metrics[] = {
    [ELEMENT_BF16] = METRIC_GEMM_BF16,
    [ELEMENT_FP16] = METRIC_GEMM_FP16,
    [ELEMENT_FP32] = METRIC_GEMM_FP32,
};

void check_gemm(struct task *task)
{
    const struct shape shape =
        product_square(task, task_is_shared(task) ? PRODUCT_DEPTH_LIMIT / 2 : PRODUCT_DEPTH_LIMIT);
    const double side = shape.depth;
    struct product product;
    double best_seconds = 0;
    product_open(task, &product, shape);
    /* Untimed: the first product loads its kernel. */
    product_multiply(task, &product);
    product_verify(task, &product);
    for (uint32_t sample = 0; task_repeat(task, sample, SAMPLES); sample++) {
        gpu_timer_start(task);
        product_multiply(task, &product);
        gpu_timer_stop_after(task, sensors_sample_clocks, &best_seconds);
        product_verify(task, &product);
    }
    product_close(&product);
    record_measure(task->record, speed_metrics[shape.element],
                   2.0 * side * side * side / 1e12 / best_seconds);
}
