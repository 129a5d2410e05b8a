/* One slice of a burn-in: verified products back to back, with the card's sensors read under that load.
 * Catches what shows only when hot. The supervisor strings the slices together and judges the trend. */
#include "checks/checks.h"
#include "common/util.h"
#include "worker/product.h"
#include "worker/sensors.h"

enum { PRODUCTS_PER_BATCH = 8 };

void check_burn(struct task *task)
{
    const struct shape shape =
        product_square(task, task_is_shared(task) ? PRODUCT_DEPTH_LIMIT / 2 : PRODUCT_DEPTH_LIMIT);
    struct product product;
    uint32_t products = 0;
    double total_seconds = 0;
    sensors_watch(task);
    product_open(task, &product, shape);
    product_multiply(task, &product);
    product_verify(task, &product);
    for (bool last = false; !last && !task->stopped && !record_failed(task->record);
         products += PRODUCTS_PER_BATCH) {
        double seconds = 0;
        gpu_timer_start(task);
        for (uint32_t i = 0; i < PRODUCTS_PER_BATCH; i++) {
            product_multiply(task, &product);
            product_compare(task, &product);
        }
        last = clock_ms() - task->started_ms >= task->step->limit_ms;
        if (last)
            sensors_sample_burn(task);
        gpu_timer_stop(task, &seconds);
        product_judge(task, &product);
        total_seconds += seconds;
    }
    product_close(&product);
    const double side = shape.depth;
    record_measure(task->record, METRIC_BURN_RATE,
                   2.0 * products * side * side * side / 1e12 / total_seconds);
}
