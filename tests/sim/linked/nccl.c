/* The stand-in for NCCL: its communicators and collectives. */
#include "tests/sim/linked/fabric.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

/* The real one needs /dev/shm and NVML, and asks that about every GPU. */
static bool lacks_a_need(void)
{
    bool lacks = sim_lacks("/dev/shm") || sim_fault("error", "nvmlInit");
    for (int32_t gpu = 0; (uint32_t)gpu < sim_gpu_count(); gpu++)
        lacks |= sim_fault_on(gpu, "sensor", "lost") != 0;
    return lacks;
}

ncclResult_t ncclCommInitRank(ncclComm_t *out, int size, ncclUniqueId id, int rank)
{
    const ncclResult_t planted = (ncclResult_t)sim_call("ncclCommInitRank");
    if (planted != ncclSuccess) {
        puts(planted == ncclUnhandledCudaError ? "NCCL WARN Cuda failure 2 'out of memory'"
                                               : "NCCL WARN planted");
        return planted;
    }
    if (lacks_a_need()) {
        puts("NCCL WARN a system call failed");
        return ncclSystemError;
    }
    if (size <= 0)
        return ncclInvalidArgument;
    struct member self = {(int32_t)sim_setting("SIM_NODE", 0), .gpu = sim.gpu};
    if (size > 1 && rank >= size / 2 && !star_listen(&self.door))
        return ncclSystemError;
    struct ncclComm *comm = *out = calloc(1, sizeof *comm);
    comm->members = calloc((size_t)size, sizeof self);
    if (!star_connect(&comm->star, &id, (uint32_t)size, (uint32_t)rank) ||
        !fabric_share(&comm->star, &self, sizeof self, comm->members))
        return ncclRemoteError;
    const char *network = sim_setting("SIM_RDMA", 0) ? "NET/IB/0/GDRDMA" : "NET/Socket/0";
    const bool local = comm->members[(rank + 1) % size].node == self.node &&
                       getenv("NCCL_P2P_DISABLE") == NULL && getenv("NCCL_HOSTID") == NULL;
    if (size > 1)
        printf("NCCL INFO Channel 00/0 : %d[0] -> %d[0] via %s\n", rank, (rank + 1) % size,
               local ? "P2P/CUMEM" : network);
    return ncclSuccess;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *out, ncclConfig_t *config)
{
    const struct star *star = &comm->star;
    int *colors = calloc(star->size, sizeof *colors);
    ncclUniqueId *ids = calloc(star->size, sizeof *ids);
    ncclUniqueId id = {{0}};
    uint32_t size = 0;
    uint32_t rank = 0;
    uint32_t first = 0;
    bool connected =
        config == NULL && key == (int)star->rank && fabric_share(star, &color, sizeof color, colors);
    for (uint32_t i = 0; i < star->size; i++) {
        first = colors[i] == color && size == 0 ? i : first;
        rank += colors[i] == color && i < star->rank;
        size += colors[i] == color;
    }
    connected = connected && (rank != 0 || star_listen(&id)) && fabric_share(star, &id, sizeof id, ids);
    id = ids[first];
    free(colors);
    free(ids);
    return connected ? ncclCommInitRank(out, (int)size, id, (int)rank) : ncclRemoteError;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    *count = (int)comm->star.size;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    *rank = (int)comm->star.rank;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *trouble)
{
    *trouble = comm->trouble;
    return ncclSuccess;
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
    const struct condition condition = fabric_on_ring(comm);
    char *all = malloc(comm->star.rank == 0 ? size * bytes : 1);
    if (fabric_agree(comm, condition, 2.0 * (double)bytes * (size - 1) / size) &&
        fabric_contribute(comm, condition, send, bytes, all)) {
        if (comm->star.rank == 0)
            add_up(all, count, type, size);
        fabric_carry_on(comm, star_scatter(&comm->star, all, 0, bytes, receive));
    }
    if (sim_fault("corrupt", "sums")) /* only in what this rank is given */
        ((char *)receive)[2] ^= 1;
    free(all);
    return ncclSuccess;
}

ncclResult_t ncclAllGather(const void *send, void *receive, size_t bytes, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    const ncclResult_t planted = (ncclResult_t)sim_call("ncclAllGather");
    if (planted != ncclSuccess || sim.stream_stuck)
        return planted;
    if (type != ncclUint8 || stream == NULL)
        return ncclInvalidArgument;
    const uint32_t size = comm->star.size;
    const struct condition condition = fabric_on_ring(comm);
    if (fabric_agree(comm, condition, (double)bytes * (size - 1)) &&
        fabric_contribute(comm, condition, send, bytes, receive))
        fabric_carry_on(comm, star_scatter(&comm->star, receive, 0, size * bytes, receive));
    return ncclSuccess;
}
