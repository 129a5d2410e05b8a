#include "worker/comm.h"

#include "common/util.h"
#include "worker/log.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

_Static_assert(sizeof(ncclUniqueId) == GROUP_ID_BYTES, "the group's id is NCCL's");

struct comm comm;

void comm_configure(const struct step *step)
{
    /* Only the log tells the cause of most errors, so it must come to us. */
    const char *level = getenv("NCCL_DEBUG");
    if (level == NULL || strcasecmp(level, "TRACE") != 0)
        setenv("NCCL_DEBUG", "INFO", 1);
    unsetenv("NCCL_DEBUG_FILE");
    unsetenv("NCCL_COMM_ID");          /* a job's own rendezvous address */
    setenv("NCCL_RAS_ENABLE", "0", 0); /* it would listen on a fixed port */
    const char *interface = getenv("NCCL_SOCKET_IFNAME");
    if (interface == NULL || interface[0] == '\0')
        setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
    if (step->flags & STEP_REHEARSAL) {
        char host[64];
        TEXT_SET(host, "selftest-%d-%" PRIx64, getpid(), step->seed);
        setenv("NCCL_HOSTID", host, 1);
    }
}

bool comm_check(struct task *task, ncclResult_t result)
{
    if (result == ncclSuccess)
        return true;
    char cause[DETAIL_BYTES];
    /* The first warning is the cause. Later ones, and the result, only pass it up. */
    log_find("NCCL WARN ", cause, sizeof cause);
    char memory[DETAIL_BYTES];
    if (result == ncclUnhandledCudaError && log_find("out of memory", memory, sizeof memory)) {
        size_t free_bytes = 0;
        size_t total_bytes = 0;
        cu.MemGetInfo(&free_bytes, &total_bytes);
        return task_stop(task, REASON_GPU_OUT_OF_MEMORY, (int32_t)result,
                         "%s returned %d over CUDA error 2 (out of memory), with %" PRIu64 " MiB free: %s",
                         task->progress->call, result, free_bytes / MIB, cause);
    }
    return task_stop(task, REASON_NCCL_ERROR, (int32_t)result, "%s returned %d (%s)%s%s",
                     task->progress->call, result, ncclGetErrorString(result), cause[0] != '\0' ? ": " : "",
                     cause);
}

bool comm_enter(struct task *task, const char *call)
{
    /* NCCL connects its ranks during the first collective of each kind and size. */
    if (!task_enter_start(task, call))
        return false;
    task->progress->entered++;
    return true;
}

static bool has_room(struct task *task)
{
    comm.free_bytes_before = gpu_free_bytes(task);
    if (task->stopped || comm.free_bytes_before >= gpu_overhead_bytes(task) ||
        (task->step->gpu.flags & GPU_INTEGRATED))
        return !task->stopped;
    /* With its memory nearly gone, NCCL hangs instead of failing. */
    return task_stop(task, REASON_GPU_OUT_OF_MEMORY, 0,
                     "%" PRIu64 " MiB are free, and NCCL needs up to %" PRIu64 " MiB to start",
                     comm.free_bytes_before / MIB, gpu_overhead_bytes(task) / MIB);
}

bool comm_join(struct task *task, struct link *link)
{
    struct group group = task->step->group;
    ncclUniqueId id;
    if (comm.serial == group.serial) {
        if (group.rank == 0)
            link_send(link, FRAME_GROUP, &group);
        return true;
    }
    /* Aborting needs no peer, and the old group's work is all done. */
    if (comm.nccl != NULL && task_enter_start(task, "ncclCommAbort"))
        comm_check(task, ncclCommAbort(comm.nccl));
    comm = (struct comm){0};
    if (!has_room(task))
        return false;
    const int64_t started_ms = clock_ms();
    if (group.rank == 0) {
        if (!task_enter_start(task, "ncclGetUniqueId") || !comm_check(task, ncclGetUniqueId(&id)))
            return false;
        memcpy(group.id, &id, sizeof id);
        link_send(link, FRAME_GROUP, &group);
    }
    memcpy(&id, group.id, sizeof id);
    if (!comm_enter(task, "ncclCommInitRank") ||
        !comm_check(task, ncclCommInitRank(&comm.nccl, (int)group.size, id, (int)group.rank)))
        return false;
    task->progress->finished = task->progress->entered;
    comm.serial = group.serial;
    comm.init_ms = (double)(clock_ms() - started_ms);
    return true;
}

bool comm_wait(struct task *task)
{
    if (!task_enter(task, "cuStreamQuery"))
        return false;
    for (const int64_t started_ms = clock_ms();;) {
        const CUresult state = cu.StreamQuery(task->gpu->stream);
        if (state != CUDA_ERROR_NOT_READY) {
            if (!driver_check(task, state))
                return false;
            task->progress->finished = task->progress->entered;
            return true;
        }
        ncclResult_t trouble = ncclSuccess;
        const ncclResult_t result = ncclCommGetAsyncError(comm.nccl, &trouble);
        if (result != ncclSuccess || (trouble != ncclSuccess && trouble != ncclInProgress))
            return task_enter(task, "ncclCommGetAsyncError") &&
                   comm_check(task, result != ncclSuccess ? result : trouble);
        /* Leave the CPU to NCCL's proxy threads. Events keep the time, so a late wake-up costs nothing. */
        if (clock_ms() - started_ms > 1)
            usleep(100);
        else
            sched_yield();
    }
}
