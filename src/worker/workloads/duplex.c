#include "worker/workloads/duplex.h"

#include "common/util.h"

enum { COPIES = 6 }; /* each way in a sample */

double duplex_run(struct task *task, CUdeviceptr scratch, int64_t duration_ms, bool best)
{
    static uint64_t runs;
    const struct gpu *gpu = task->gpu;
    const uint64_t bytes = gpu_host_buffer_bytes(task) / 2;
    const struct span up = {scratch, bytes, 0}, down = {scratch + bytes, bytes, bytes / 8};
    const struct span both = {scratch, 2 * bytes, 0};
    const struct pattern pattern = verify_new_pattern(task, 'B' + runs++);
    char *host = gpu_host_buffer(task);
    double fastest[2] = {0}, total[2] = {0};
    uint32_t samples = 0;
    if (host == NULL)
        return -1;
    verify_fill(task, both, pattern);
    (void)CU(task, MemcpyDtoHAsync, host, up.address, bytes, gpu->stream);
    gpu_poison(task, up.address, bytes);
    gpu_wait(task);
    /* Only the main stream is timed, so the two ways take turns on it. */
    for (const int64_t until_ms = clock_ms() + duration_ms;
         !task->stopped && (samples < 2 || samples % 2 == 1 || clock_ms() < until_ms); samples++) {
        const uint32_t way = samples % 2;
        double seconds = 0;
        gpu_timer_start(task);
        for (uint32_t i = 0; i < COPIES; i++) {
            (void)CU(task, MemcpyHtoDAsync, up.address, host, bytes, way ? gpu->side_stream : gpu->stream);
            (void)CU(task, MemcpyDtoHAsync, host + bytes, down.address, bytes,
                     way ? gpu->stream : gpu->side_stream);
        }
        gpu_timer_stop(task, &seconds);
        (void)CU(task, StreamSynchronize, gpu->side_stream);
        fastest[way] = samples < 2 ? seconds : MIN(fastest[way], seconds);
        total[way] += seconds;
    }
    gpu_poison(task, down.address, bytes);
    (void)CU(task, MemcpyHtoDAsync, down.address, host + bytes, bytes, gpu->stream);
    verify_compare(task, both, pattern);
    verify_words(task, "copies both ways at once");
    return COPIES * (double)bytes / 1e9 /
           (best ? MAX(fastest[0], fastest[1]) : 2 * MAX(total[0], total[1]) / samples);
}
