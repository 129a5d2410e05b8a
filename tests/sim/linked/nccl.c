/* The stand-in for NCCL. The data really travels, by way of rank 0. As on real hardware, one rank's fault
 * shows on all of them alike: the same wrong sum, the same stuck stream, the same low speed. */
#include "tests/sim/linked/star.h"
#include "tests/sim/sim.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const double bus_gbps = 370;

struct member {
    int32_t node;
    int32_t gpu;
};

struct ncclComm {
    struct star star;
    struct member *members;
    ncclResult_t trouble;
};

/* What one rank brings to an operation, and then what all of them suffer. */
struct condition {
    double speed;
    bool corrupt;
    bool stall;
};

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclRemoteError ? "remote process exited or there was a network error"
                                     : "simulated error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    if (star_listen(id))
        return ncclSuccess;
    puts("NCCL WARN Bootstrap : no socket interface found");
    return ncclInternalError;
}

ncclResult_t ncclCommInitRank(ncclComm_t *out, int size, ncclUniqueId id, int rank)
{
    const ncclResult_t planted = (ncclResult_t)sim_call("ncclCommInitRank");
    if (planted != ncclSuccess) {
        puts(planted == ncclUnhandledCudaError ? "NCCL WARN Cuda failure 2 'out of memory'"
                                               : "NCCL WARN planted");
        return planted;
    }
    const struct member self = {(int32_t)sim_setting("SIM_NODE", 0), sim.gpu};
    struct ncclComm *comm = *out = calloc(1, sizeof *comm);
    comm->members = calloc((size_t)size, sizeof self);
    return star_connect(&comm->star, &id, (uint32_t)size, (uint32_t)rank) &&
                   star_gather(&comm->star, &self, sizeof self, comm->members) &&
                   star_scatter(&comm->star, comm->members, 0, (size_t)size * sizeof self, comm->members)
               ? ncclSuccess
               : ncclRemoteError;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    star_close(&comm->star);
    free(comm->members);
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *trouble)
{
    *trouble = comm->trouble;
    return ncclSuccess;
}

/* A fault with a count strikes in that many operations of the whole run. A file holds the count, since
 * workers are replaced. */
static bool strikes(const char *kind, const char *what)
{
    const char *path = getenv("SIM_STRIKES_FILE");
    if (sim_fault(kind, what) == 0 || path == NULL)
        return sim_fault(kind, what) != 0;
    const int fd = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
    const off_t nth = write(fd, "x", 1) == 1 ? lseek(fd, 0, SEEK_CUR) : 0;
    close(fd);
    return nth == sim_fault(kind, what);
}

static void suffer(struct condition *condition, const char *what)
{
    condition->corrupt |= strikes("corrupt", what);
    condition->stall |= strikes("stall", what);
    condition->speed *= sim_speed(what);
}

static void suffer_link(struct condition *condition, const struct ncclComm *comm, uint32_t peer)
{
    const struct member *self = &comm->members[comm->star.rank];
    const struct member *other = &comm->members[peer];
    char link[32];
    if (other->node == self->node)
        snprintf(link, sizeof link, "link_to_gpu%d", other->gpu);
    else
        snprintf(link, sizeof link, "link_to_node%d", other->node);
    suffer(condition, link);
}

static struct condition on_ring(const struct ncclComm *comm)
{
    const uint32_t size = comm->star.size;
    struct condition condition = {.speed = 1};
    if (size > 1) {
        suffer(&condition, "nccl");
        suffer_link(&condition, comm, (comm->star.rank + 1) % size);
    }
    if (size > 2)
        suffer_link(&condition, comm, (comm->star.rank + size - 1) % size);
    return condition;
}

static bool carry_on(struct ncclComm *comm, bool connected)
{
    if (!connected) {
        comm->trouble = ncclRemoteError;
        sim.stream_stuck = true;
        star_close(&comm->star);
    }
    return !sim.stream_stuck;
}

/* Shares the worst of the ranks' conditions, and advances the clock. False if the stream is stuck. */
static bool agree(struct ncclComm *comm, struct condition own, double bus_bytes)
{
    if (sim.stream_stuck)
        return false;
    struct condition *all = calloc(comm->star.size, sizeof own);
    bool connected = star_gather(&comm->star, &own, sizeof own, all);
    for (uint32_t i = 1; i < comm->star.size; i++) {
        all->speed = all[i].speed < all->speed ? all[i].speed : all->speed;
        all->stall |= all[i].stall;
    }
    connected = connected && star_scatter(&comm->star, all, 0, sizeof own, all);
    sim.stream_stuck |= all->stall;
    sim.clock_ns += connected ? bus_bytes / (bus_gbps * all->speed) : 0;
    free(all);
    return carry_on(comm, connected);
}

/* Rank 0 gets what every rank sends. */
static bool contribute(struct ncclComm *comm, struct condition condition, const void *data, size_t bytes,
                       char *all)
{
    char *copy = malloc(bytes);
    memcpy(copy, data, bytes);
    if (condition.corrupt)
        copy[bytes - 1] ^= 0x10;
    const bool connected = star_gather(&comm->star, copy, bytes, all);
    free(copy);
    return carry_on(comm, connected);
}

static void add_up(char *all, size_t count, ncclDataType_t type, uint32_t size)
{
    for (size_t i = count; i < count * size; i += count) {
        for (size_t n = 0; n < count && type == ncclFloat32; n++)
            ((float *)all)[n] += ((const float *)all)[i + n];
        for (size_t n = 0; n < count && type == ncclUint64; n++)
            ((uint64_t *)all)[n] += ((const uint64_t *)all)[i + n];
    }
}

ncclResult_t ncclAllReduce(const void *send, void *receive, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream)
{
    const ncclResult_t planted = (ncclResult_t)sim_call("ncclAllReduce");
    if (planted != ncclSuccess || sim.stream_stuck)
        return planted;
    if (operation != ncclSum || (type != ncclFloat32 && type != ncclUint64) || stream == NULL)
        return ncclInvalidArgument;
    const uint32_t size = comm->star.size;
    const size_t bytes = count * (type == ncclFloat32 ? sizeof(float) : sizeof(uint64_t));
    const struct condition condition = on_ring(comm);
    char *all = malloc(comm->star.rank == 0 ? size * bytes : 1);
    if (agree(comm, condition, 2.0 * (double)bytes * (size - 1) / size) &&
        contribute(comm, condition, send, bytes, all)) {
        if (comm->star.rank == 0)
            add_up(all, count, type, size);
        carry_on(comm, star_scatter(&comm->star, all, 0, bytes, receive));
    }
    free(all);
    return ncclSuccess;
}
