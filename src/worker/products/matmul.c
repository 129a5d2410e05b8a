#include "worker/products/matmul.h"

enum multiplier matmul_fastest(const struct task *task, enum element element)
{
    return task->step->gpu.architecture == HOPPER && element < ELEMENT_FP32 ? BY_HOPPER : BY_PORTABLE;
}

void matmul_run(struct task *task, enum multiplier by, const struct matmul *matmul, struct matmul_data data)
{
    struct multiply_args args = {.matmul = *matmul, data.a, data.b, data.c, task->gpu->tally};
    const uint32_t depth_bytes = matmul->b.rows * element_bytes(matmul->element);
    const uint32_t tiles = matmul->batch * any_tiles(matmul->c.rows) * any_tiles(matmul->c.columns);
    if (by == BY_HOPPER) {
        gpu_map_tensor(task, &args.a_map, data.a, depth_bytes, matmul->c.rows);
        gpu_map_tensor(task, &args.b_map, data.b, depth_bytes, matmul->c.columns);
    }
    /* A fast kernel's block fills a multiprocessor, so each gets one, which works through its share of tiles.
     */
    if (by == BY_ANY)
        gpu_launch_blocks(task, KERNEL_MULTIPLY_ANY, tiles, &args);
    else
        gpu_launch_blocks(task, by == BY_HOPPER ? KERNEL_MULTIPLY_HOPPER : KERNEL_MULTIPLY_PORTABLE,
                          task->step->gpu.multiprocessors, &args);
}
