/* The stand-in for NCCL: its communicators and collectives. */
#include "tests/sim/linked/fabric.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

/* These texts, and those of the warnings below, are NCCL's own: init.cc, and the files that each names. */
const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const texts[] = {"no error",
                                        "unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
                                        "unhandled system error (run with NCCL_DEBUG=INFO for details)",
                                        "internal error - please report this issue to the NCCL developers",
                                        "invalid argument (run with NCCL_DEBUG=WARN for details)",
                                        "invalid usage (run with NCCL_DEBUG=WARN for details)",
                                        "remote process exited or there was a network error"};
    return result <= ncclRemoteError ? texts[result] : "unknown result code";
}

static ncclResult_t warn(ncclResult_t result, const char *warning)
{
    char line[512];
    snprintf(line, sizeof line, "sim:1:1 [0] %s", warning);
    puts(line);
    if (result != ncclInProgress)
        return result;
    for (;;)
        pause();
}

static ncclResult_t planted_error(const char *call)
{
    const ncclResult_t planted = (ncclResult_t)sim_call(call);
    if (planted == ncclSuccess)
        return planted;
    return warn(planted, planted == ncclUnhandledCudaError
                             ? "include/alloc.h:229 NCCL WARN Cuda failure 2 'out of memory'"
                             : getenv("SIM_WORDS") ?: "sim.c:1 NCCL WARN planted");
}

/* What goes wrong when ranks connect: as `connect:NAME`, within a node or only over the network. */
static const struct {
    const char *name;
    bool network;
    ncclResult_t result;
    const char *warning;
} refusals[] = {
    {"descriptors", false, ncclSystemError,
     "misc/ipcsocket.cc:39 NCCL WARN UDS: Socket creation error : Too many open files (24)"},
    {"accept", false, ncclInProgress, /* which is tried again for ever */
     "proxy.cc:1672 NCCL WARN [Service thread] Accept failed Too many open files"},
    {"poll", false, ncclInProgress, /* the proxy polls 74 places, and ends if the limit is lower */
     "proxy.cc:1655 NCCL WARN [Proxy Service] Poll failed: Invalid argument"},
    {"peer", false, ncclUnhandledCudaError,
     "transport/p2p.cc:275 NCCL WARN Cuda failure 217 'peer access is not supported between these two "
     "devices'"},
    {"cumem", false, ncclUnhandledCudaError,
     "include/alloc.h:65 NCCL WARN Cuda failure 1 'invalid argument'"},
    {"shm", false, ncclSystemError,
     "misc/shmutils.cc:72 NCCL WARN Error: failed to extend /dev/shm/nccl-Ab3dE1 to 9637892 bytes"},
    {"nvls", false, ncclUnhandledCudaError,
     "transport/nvls.cc:158 NCCL WARN Cuda failure 1 'invalid argument'"},
    {"no_kernel", false, ncclUnhandledCudaError,
     "enqueue.cc:1402 NCCL WARN Cuda failure 1 'invalid argument'"},
    {"no_resources", false, ncclUnhandledCudaError,
     "enqueue.cc:1402 NCCL WARN Cuda failure 701 'too many resources requested for launch'"},
    {"mnnvl", true, ncclSystemError,
     "mnnvl.cc:74 NCCL WARN MNNVL (cliqueSize 8) is available but not working on this system. Check the IMEX "
     "channel configuration"},
    {"no_imex", true, ncclSystemError,
     "include/alloc.h:285 NCCL WARN Cuda failure 800 'operation not permitted'\n"
     "mnnvl.cc:62 NCCL WARN MNNVL (cliqueSize 8) is available but not working on this system. Check the IMEX "
     "channel configuration (/dev/nvidia-caps-imex-channels)."},
    {"memlock", true, ncclSystemError,
     "misc/ibvwrap.cc:262 NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"},
    {"peermem", true, ncclSystemError,
     "misc/ibvwrap.cc:262 NCCL WARN Call to ibv_reg_mr_iova2 failed with error Bad address"},
    {"route", true, ncclRemoteError,
     "misc/socket.cc:582 NCCL WARN socketPollConnect: connect to 10.0.0.2<4000> returned No route to host, "
     "exceeded error retry count after 35 attempts"},
    {"gid", true, ncclSystemError,
     "misc/ibvwrap.cc:174 NCCL WARN Call to ibv_modify_qp failed with error Connection timed out errno 110"},
    {"acs", true, ncclRemoteError,
     "transport/net_ib.cc:1698 NCCL WARN NET/IB : Got completion from peer 10.0.0.2<4000> with status=4 "
     "opcode=0 len=0 vendor err 81 (Send)"},
    {"cable", true, ncclRemoteError,
     "transport/net_ib/p2p.cc:688 NCCL WARN NET/IB: Got completion from peer 10.0.0.2<4000> with "
     "status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) vendor_err=129"},
};

/* NCCL_IB_HCA allows one port. Only GPU 0 is near it, and NCCL gives the others no GPUDirect: paths.cc. */
static bool has_one_port(void)
{
    const char *list = getenv("NCCL_IB_HCA");
    return list != NULL && list[0] == '=' && strchr(list, ':') != NULL && strchr(list, ',') == NULL;
}

static const char *network_transport(void)
{
    if (!sim_setting("SIM_RDMA", 0))
        return "NET/Socket/0";
    return sim_fault("connect", "staged") || (has_one_port() && sim.gpu != 0) ? "NET/IB/0"
                                                                              : "NET/IB/0/GDRDMA";
}

/* Each try waits 4.096 us times 2 to the power of NCCL_IB_TIMEOUT, or for ever with 0, and the port counts
 * it. */
static ncclResult_t drop_packets(void)
{
    const int64_t power = sim_setting("NCCL_IB_TIMEOUT", 20);
    char path[4096];
    snprintf(path, sizeof path, "%s/sys/class/infiniband/mlx5_%d/ports/1/hw_counters/local_ack_timeout_err",
             getenv("SIM_ROOT") ?: "/none", sim.gpu);
    for (int32_t tries = 1; tries <= 7 || power == 0; tries++) {
        FILE *counter = fopen(path, "r+");
        if (counter != NULL && fprintf(counter, "%d\n", tries) > 0)
            fclose(counter);
        usleep((useconds_t)(4.096 * (double)(1 << (power > 0 ? power : 20))));
    }
    return warn(ncclRemoteError, refusals[sizeof refusals / sizeof *refusals - 1].warning);
}

/* As the real one does since 2.22, it connects, and so fails to, in the first collective. */
ncclResult_t fabric_begin(struct ncclComm *comm, const char *call)
{
    const uint32_t size = comm->star.size;
    const uint32_t rank = comm->star.rank;
    const bool by_host = getenv("NCCL_P2P_DISABLE") != NULL;
    const bool apart = (by_host && getenv("NCCL_SHM_DISABLE") != NULL) || getenv("NCCL_HOSTID") != NULL;
    bool networked = apart && size > 1;
    if (comm->connected)
        return planted_error(call);
    comm->connected = true;
    for (uint32_t i = 0; i < size; i++)
        networked |= comm->members[i].node != comm->members[rank].node;
    if (size > 1)
        printf("NCCL INFO Channel 00/0 : %u[0] -> %u[0] via %s\n", rank, (rank + 1) % size,
               comm->members[(rank + 1) % size].node == comm->members[rank].node && !apart
                   ? by_host ? "SHM/direct/direct" : "P2P/CUMEM"
                   : network_transport());
    if (size > 1 && sim_fault("connect", "no_sharp")) /* transport/nvls.cc of 2.28.3 */
        puts("NCCL INFO Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 1 "
             "'invalid argument'. Proceeding without NVLS support.");
    for (int64_t ms = networked ? sim_fault("connect", "takes_ms") : 0; ms > 0; ms -= 100, usleep(100000))
        printf("NCCL INFO Channel 01/0 : %u[0] -> %u[0] [send] via %s\n", rank, (rank + 1) % size,
               network_transport());
    if (networked && sim_fault("connect", "drops"))
        return drop_packets();
    /* With `connect:rails` no switch joins the adapters of one node, which then acts as a dead cable. */
    const bool crosses_rails = sim_fault("connect", "rails") && apart && !has_one_port();
    for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++) {
        const bool planted = sim_fault("connect", refusals[i].name) ||
                             (crosses_rails && strcmp(refusals[i].name, "cable") == 0);
        if (planted && (networked || !refusals[i].network))
            return warn(refusals[i].result, refusals[i].warning);
    }
    return planted_error(call);
}

/* As misc/param.cc does in the first call. */
static void read_settings_file(void)
{
    static bool done;
    char text[4096];
    snprintf(text, sizeof text, "%s/etc/nccl.conf", getenv("SIM_ROOT") ?: "/none");
    FILE *file = done ? NULL : fopen(text, "r");
    done = true;
    while (file != NULL && fgets(text, sizeof text, file) != NULL) {
        char *value = strchr(text, '=');
        text[strcspn(text, "\n")] = '\0';
        if (value != NULL && text[0] != '#' && (*value = '\0') == '\0')
            setenv(text, value + 1, 0);
    }
    if (file != NULL)
        fclose(file);
}

/* As bootstrap.cc does, a process keeps the interface that its first call found. */
static void keep_first_interface(void)
{
    read_settings_file();
    static char *first;
    const char *name = getenv("NCCL_SOCKET_IFNAME");
    if (first != NULL)
        setenv("NCCL_SOCKET_IFNAME", first, 1);
    else if (name != NULL)
        first = strdup(name);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    keep_first_interface();
    if (star_listen(id))
        return ncclSuccess;
    return warn(ncclInternalError, "bootstrap.cc:126 NCCL WARN Bootstrap : no socket interface found");
}

/* The real one needs /dev/shm and NVML, and asks that about every GPU. */
static bool lacks_a_need(void)
{
    bool lacks = sim_lacks("/dev/shm") || sim_fault("error", "nvmlInit");
    for (int32_t gpu = 0; (uint32_t)gpu < sim_gpu_count(); gpu++)
        lacks |= sim_fault_on(gpu, "sensor", "lost") != 0;
    return lacks;
}

/* As debug.cc does. */
static void open_debug_file(void)
{
    const char *path = getenv("NCCL_DEBUG_FILE");
    FILE *file = path != NULL && path[0] != '\0' ? fopen(path, "w") : NULL;
    if (file != NULL)
        fclose(file);
}

static struct sockaddr_un proxy_of(const struct member *member)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path + 1, member->proxy, sizeof member->proxy);
    return address;
}

static int open_proxy(struct member *self)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    snprintf(self->proxy, sizeof self->proxy, "sim-nccl-%d-%d", getpid(), (int)now.tv_nsec);
    const struct sockaddr_un address = proxy_of(self);
    const int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    return bind(fd, (const struct sockaddr *)&address, sizeof address) == 0 ? fd : -1;
}

/* As in proxy.cc, closing ends only when the host's other ranks have closed too, or died. */
static void close_proxy(const struct ncclComm *comm)
{
    const int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    close(comm->proxy);
    for (uint32_t i = 0; i < comm->star.size && getenv("NCCL_HOSTID") == NULL; i++) {
        const struct sockaddr_un address = proxy_of(&comm->members[i]);
        while (comm->members[i].node == comm->members[comm->star.rank].node &&
               connect(fd, (const struct sockaddr *)&address, sizeof address) == 0)
            usleep(2000);
    }
    close(fd);
}

static ncclResult_t join(ncclComm_t *out, int size, ncclUniqueId id, int rank)
{
    if (size <= 0)
        return ncclInvalidArgument;
    /* `needs:descriptors` stands for the sockets of a group larger than can be simulated. */
    if (size > 1 && sysconf(_SC_OPEN_MAX) < sim_fault("needs", "descriptors"))
        return warn(ncclUnhandledCudaError, "transport/p2p.cc:224 NCCL WARN Cuda failure 304 'OS call failed "
                                            "or operation not supported on this OS'");
    struct member self = {(int32_t)sim_setting("SIM_NODE", 0), .gpu = sim.gpu};
    if (size > 1 && rank >= size / 2 && !star_listen(&self.door))
        return ncclSystemError;
    struct ncclComm *comm = *out = calloc(1, sizeof *comm);
    comm->proxy = open_proxy(&self);
    comm->members = calloc((size_t)size, sizeof self);
    if (!star_connect(&comm->star, &id, (uint32_t)size, (uint32_t)rank) ||
        !fabric_share(&comm->star, &self, sizeof self, comm->members))
        return ncclRemoteError;
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    keep_first_interface();
    open_debug_file();
    if (sim_fault("connect", "harmless"))
        warn(ncclSuccess, "init.cc:519 NCCL WARN NCCL_WORK_FIFO_BYTES=1000 is being ignored because it is "
                          "not a power of 2.");
    if (getenv("NCCL_IB_HCA") != NULL)
        printf("NCCL INFO NCCL_IB_HCA set to %s\n", getenv("NCCL_IB_HCA"));
    const ncclResult_t planted = planted_error("ncclCommInitRank");
    if (planted != ncclSuccess)
        return planted;
    if (lacks_a_need())
        return warn(ncclSystemError, "sim.c:1 NCCL WARN a system call failed");
    /* In init.cc the variable overrides the caller's choice, and the call returns before its work is done. */
    const char *blocking = getenv("NCCL_COMM_BLOCKING");
    if (blocking != NULL && strcmp(blocking, "0") == 0)
        return ncclInProgress;
    return config->magic == 0xcafebeef && config->minCTAs <= config->maxCTAs ? join(out, size, id, rank)
                                                                             : ncclInvalidArgument;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    close_proxy(comm);
    star_close(&comm->star);
    star_close(&comm->pairs[0]);
    star_close(&comm->pairs[1]);
    free(comm->members);
    free(comm);
    return planted_error("ncclCommDestroy");
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *out, ncclConfig_t *config)
{
    const struct star *star = &comm->star;
    if (sim_gpu_count() > 1 && strcmp(getenv("NCCL_GRAPH_FILE") ?: "/dev/null", "/dev/null") != 0)
        return warn(ncclSystemError, "graph/search.cc:740 NCCL WARN XML Import Channel : dev 1 not found.");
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
    return connected ? join(out, (int)size, id, (int)rank) : ncclRemoteError;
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
    const ncclResult_t planted = fabric_begin(comm, "ncclAllReduce");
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
    const ncclResult_t planted = fabric_begin(comm, "ncclAllGather");
    const char *algorithm = getenv("NCCL_ALGO");
    if (planted != ncclSuccess || sim.stream_stuck)
        return planted;
    if (algorithm != NULL && strcmp(algorithm, "Tree") == 0)
        return warn(ncclInvalidUsage,
                    "enqueue.cc:2063 NCCL WARN No algorithm/protocol available for function AllGather with "
                    "datatype ncclInt8. NCCL_ALGO was set to Tree.");
    if (type != ncclUint8 || stream == NULL)
        return ncclInvalidArgument;
    const uint32_t size = comm->star.size;
    const struct condition condition = fabric_on_ring(comm);
    if (fabric_agree(comm, condition, (double)bytes * (size - 1)) &&
        fabric_contribute(comm, condition, send, bytes, receive))
        fabric_carry_on(comm, star_scatter(&comm->star, receive, 0, size * bytes, receive));
    return ncclSuccess;
}
