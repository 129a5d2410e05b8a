/* The stand-in for libibverbs, over the adapters in SIM_ROOT. A fault's @N is the number that ends an
 * adapter's name. The rules are those of rdma-core's manual pages and of the kernel's
 * drivers/infiniband/core. */
#include "tests/sim/sim.h"
#include "worker/vendor/verbs_api.h"

#include <arpa/inet.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define X(result, name, ...) result ibv_##name(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
VERBS_CALLS(X)
#undef X

enum { DEVICE_LIMIT = 256, PAIR_LIMIT = 8, GIDS = 255, LID = 17, KEY = 0x1234, LOCAL_PROTECTION_ERROR = 4 };

struct verbs_pd {
    struct verbs_device *device;
};

struct verbs_cq {
    struct verbs_device *device;
    bool ready;
    uint32_t status;
};

struct pair {
    struct verbs_qp shown;
    struct verbs_device *device;
    uint32_t state;
    uint32_t access;
    uint32_t partner;
    uint32_t port;
    bool addressed;
};

/* Each adapter has one of everything but queue pairs. */
struct verbs_device {
    struct verbs_context context;
    char name[64];
    int32_t number;
    bool link_lost;
    struct verbs_pd domain;
    struct verbs_cq queue;
    struct region {
        struct verbs_mr shown;
        struct verbs_device *device;
        char *start;
        size_t bytes;
        int32_t access;
    } region;
    struct pair pairs[PAIR_LIMIT];
};

static size_t locked_bytes;

static int32_t call(const struct verbs_device *device, const char *name)
{
    const int32_t gpu = sim.gpu;
    sim.gpu = device->number;
    const int32_t error = sim_call(name);
    sim.gpu = gpu;
    return errno = error;
}

static bool read_file(const struct verbs_device *device, uint32_t port, const char *name,
                      char text[static 64])
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/sys/class/infiniband/%s/ports/%u/%s", getenv("SIM_ROOT"), device->name,
             port, name);
    FILE *file = fopen(path, "r");
    const bool found = file != NULL && fscanf(file, "%63s", text) == 1;
    if (file != NULL)
        fclose(file);
    return found;
}

static bool is_roce(const struct verbs_device *device, uint32_t port)
{
    char text[64];
    return read_file(device, port, "link_layer", text) && strcmp(text, "Ethernet") == 0;
}

/* The real one leaves out, in silence, an adapter that has no provider or no file in /dev/infiniband. */
struct verbs_device **ibv_get_device_list(int *count)
{
    static struct verbs_device devices[DEVICE_LIMIT];
    static struct verbs_device *list[DEVICE_LIMIT + 1];
    char pattern[PATH_MAX];
    glob_t found = {0};
    int32_t listed = 0;
    if ((errno = sim_call(__func__)) != 0)
        return NULL;
    snprintf(pattern, sizeof pattern, "%s/sys/class/infiniband/*", getenv("SIM_ROOT"));
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc && i < DEVICE_LIMIT; i++) {
        struct verbs_device *device = &devices[i];
        snprintf(device->name, sizeof device->name, "%s", basename(found.gl_pathv[i]));
        const char *number = strrchr(device->name, '_');
        device->number = number != NULL ? (int32_t)strtol(number + 1, NULL, 10) : 0;
        if (!sim_fault_on(device->number, "verbs", "unlisted"))
            list[listed++] = device;
    }
    globfree(&found);
    if (count != NULL)
        *count = listed;
    return list;
}

const char *ibv_get_device_name(struct verbs_device *device)
{
    return device->name;
}

int ibv_query_port(struct verbs_context *context, uint8_t port, struct verbs_port_attr *attributes)
{
    const struct verbs_device *device = (struct verbs_device *)context;
    char state[64];
    if (call(device, __func__) != 0)
        return errno;
    if (!read_file(device, port, "state", state))
        return EINVAL;
    const bool roce = is_roce(device, port);
    attributes->state = device->link_lost ? 1 : (uint32_t)strtoul(state, NULL, 10);
    attributes->active_mtu = VERBS_MTU_4096;
    attributes->gid_tbl_len = roce ? GIDS : 8;
    attributes->lid = roce ? 0 : LID;
    attributes->link_layer = roce ? VERBS_LINK_LAYER_ETHERNET : VERBS_LINK_LAYER_INFINIBAND;
    attributes->flags =
        roce || sim_fault_on(device->number, "verbs", "needs_grh") ? VERBS_QPF_GRH_REQUIRED : 0;
    return 0;
}

/* A port without files in gids/ has the usual table: a link-local and an IPv4 address, twice each. */
int ibv_query_gid(struct verbs_context *context, uint8_t port, int index, union verbs_gid *gid)
{
    const struct verbs_device *device = (struct verbs_device *)context;
    char name[32];
    char text[64];
    snprintf(name, sizeof name, "gids/%d", index);
    if (!read_file(device, port, name, text))
        snprintf(text, sizeof text, "%s",
                 index > 3 || read_file(device, port, "gids/0", text) ? "::"
                 : index < 2                                          ? "fe80::200:ff:fe00:1"
                                                                      : "::ffff:192.0.2.1");
    return inet_pton(AF_INET6, text, gid->raw) == 1 ? 0 : -1;
}

struct verbs_pd *ibv_alloc_pd(struct verbs_context *context)
{
    struct verbs_device *device = (struct verbs_device *)context;
    device->domain.device = device;
    return call(device, __func__) == 0 ? &device->domain : NULL;
}

static bool has_peer_memory(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/sys/module/nvidia_peermem", getenv("SIM_ROOT"));
    return access(path, F_OK) == 0;
}

struct verbs_mr *ibv_reg_dmabuf_mr(struct verbs_pd *domain, uint64_t offset, size_t bytes, uint64_t address,
                                   int fd, int access);
struct verbs_mr *ibv_reg_dmabuf_mr(struct verbs_pd *domain, uint64_t offset, size_t bytes, uint64_t address,
                                   int fd, int access)
{
    struct verbs_device *device = domain->device;
    if (call(device, __func__) != 0 || fd < 0 || offset != 0)
        return NULL;
    locked_bytes += bytes;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    device->region = (struct region){{.lkey = KEY, .rkey = KEY + 1}, device, (char *)address, bytes, access};
    return &device->region.shown;
}

/* As ib_umem_get answers a process without CAP_IPC_LOCK, if the fault asks for that. */
struct verbs_mr *ibv_reg_mr(struct verbs_pd *domain, void *start, size_t bytes, int access)
{
    struct verbs_device *device = domain->device;
    struct rlimit limit;
    if (call(device, __func__) != 0)
        return NULL;
    if (sim_is_on_gpu(start) && !has_peer_memory()) {
        errno = EFAULT;
        return NULL;
    }
    if (sim_fault_on(device->number, "verbs", "unprivileged") && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        locked_bytes + bytes > limit.rlim_cur) {
        errno = limit.rlim_cur == 0 ? EPERM : ENOMEM;
        return NULL;
    }
    locked_bytes += bytes;
    device->region = (struct region){{.lkey = KEY, .rkey = KEY + 1}, device, start, bytes, access};
    return &device->region.shown;
}

struct verbs_cq *ibv_create_cq(struct verbs_context *context, int entries, void *own, void *channel,
                               int vector)
{
    struct verbs_device *device = (struct verbs_device *)context;
    (void)entries, (void)own, (void)channel, (void)vector;
    device->queue = (struct verbs_cq){.device = device};
    return call(device, __func__) == 0 ? &device->queue : NULL;
}

struct verbs_qp *ibv_create_qp(struct verbs_pd *domain, struct verbs_qp_init_attr *wish)
{
    struct verbs_device *device = domain->device;
    if (call(device, __func__) != 0)
        return NULL;
    for (uint32_t i = 0; i < PAIR_LIMIT && wish->qp_type == VERBS_QPT_RC && wish->send_cq != NULL; i++) {
        if (device->pairs[i].device == NULL) {
            device->pairs[i] = (struct pair){{.qp_num = i}, .device = device};
            return &device->pairs[i].shown;
        }
    }
    errno = EINVAL;
    return NULL;
}

static bool names_itself(struct verbs_device *device, const struct verbs_ah_attr *address)
{
    struct verbs_port_attr port = {0};
    union verbs_gid own;
    if (ibv_query_port(&device->context, address->port_num, &port) != 0 || address->dlid != port.lid)
        return false;
    if (!address->is_global)
        return !(port.flags & VERBS_QPF_GRH_REQUIRED);
    return ibv_query_gid(&device->context, address->port_num, address->grh.sgid_index, &own) == 0 &&
           memcmp(own.raw, address->grh.dgid.raw, sizeof own.raw) == 0;
}

int ibv_modify_qp(struct verbs_qp *shown, struct verbs_qp_attr *settings, int mask)
{
    /* The attributes that ibv_modify_qp(3) requires of a reliable connection, for INIT, RTR and RTS. */
    static const int32_t required[] = {0, 0x39, 0x129181, 0x12e01};
    struct pair *pair = (struct pair *)shown;
    if (call(pair->device, __func__) != 0)
        return errno;
    if (settings->qp_state != pair->state + 1 || pair->state == VERBS_QPS_RTS ||
        mask != required[settings->qp_state])
        return EINVAL;
    pair->state = settings->qp_state;
    if (mask & VERBS_QP_ACCESS_FLAGS)
        pair->access = settings->qp_access_flags;
    if (mask & VERBS_QP_AV) {
        pair->port = settings->ah_attr.port_num;
        pair->partner = settings->dest_qp_num % PAIR_LIMIT;
        pair->addressed = names_itself(pair->device, &settings->ah_attr);
    }
    return 0;
}

static char *find_memory(const struct region *region, uint64_t address, uint32_t bytes)
{
    const uint64_t offset = address - (uintptr_t)region->start;
    return offset <= region->bytes && bytes <= region->bytes - offset ? region->start + offset : NULL;
}

static uint32_t move(const struct pair *pair, const struct verbs_send_wr *request)
{
    struct verbs_device *device = pair->device;
    const struct pair *partner = &device->pairs[pair->partner];
    const bool writing = request->opcode == VERBS_WR_RDMA_WRITE;
    const char *what = writing ? "rdma_write" : "rdma_read";
    const uint32_t needed = writing ? VERBS_ACCESS_REMOTE_WRITE : VERBS_ACCESS_REMOTE_READ;
    const uint32_t bytes = request->sg_list->length;
    char *local = find_memory(&device->region, request->sg_list->addr, bytes);
    char *remote = find_memory(&device->region, request->remote_addr, bytes);
    device->link_lost = sim_fault_on(device->number, "verbs", "link_lost");
    if (device->link_lost || !pair->addressed || !partner->addressed ||
        partner->partner != pair->shown.qp_num)
        return VERBS_WC_RETRY_EXC_ERR;
    if (local == NULL || remote == NULL || request->sg_list->lkey != KEY || request->rkey != KEY + 1 ||
        !(partner->access & (uint32_t)device->region.access & needed))
        return VERBS_WC_REM_ACCESS_ERR;
    const bool on_gpu = sim_is_on_gpu(device->region.start);
    if (on_gpu && sim_fault_on(device->number, "verbs", "acs"))
        return LOCAL_PROTECTION_ERROR;
    /* A healthy port reaches 95% of its rate. */
    char rate[64] = "";
    read_file(device, pair->port, "rate", rate);
    const double percent = (double)(sim_fault_on(device->number, "speed", "rdma") ?: 100);
    sim.clock_ns += bytes / (0.95 * (double)(strtol(rate, NULL, 10) ?: 400) / 8 * percent / 100);
    char *to = writing ? remote : local;
    if (!sim_fault_on(device->number, "lose", what))
        memmove(to, writing ? local : remote, bytes);
    if (sim_fault_on(device->number, "corrupt", what) ||
        (on_gpu && sim_fault_on(device->number, "corrupt", "gpudirect")))
        to[bytes - 1] ^= 4;
    return (uint32_t)sim_fault_on(device->number, "verbs", "status");
}

static int post_send(struct verbs_qp *shown, struct verbs_send_wr *request, struct verbs_send_wr **refused)
{
    const struct pair *pair = (struct pair *)shown;
    struct verbs_device *device = pair->device;
    *refused = request;
    if (call(device, "ibv_post_send") != 0)
        return errno;
    if (pair->state != VERBS_QPS_RTS || request->num_sge != 1)
        return EINVAL;
    device->queue.status = move(pair, request);
    device->queue.ready =
        (request->send_flags & VERBS_SEND_SIGNALED) && !sim_fault_on(device->number, "stall", "rdma");
    return 0;
}

static int poll_cq(struct verbs_cq *queue, int room, struct verbs_wc *done)
{
    if (call(queue->device, "ibv_poll_cq") != 0)
        return -1;
    if (!queue->ready || room < 1)
        return 0;
    queue->ready = false;
    *done = (struct verbs_wc){.status = queue->status, .vendor_err = queue->status != 0 ? 0x81 : 0};
    return 1;
}

struct verbs_context *ibv_open_device(struct verbs_device *device)
{
    device->context = (struct verbs_context){.poll_cq = poll_cq, .post_send = post_send};
    return call(device, __func__) == 0 ? &device->context : NULL;
}

const char *ibv_wc_status_str(uint32_t status)
{
    return status == VERBS_WC_RETRY_EXC_ERR ? "transport retry counter exceeded" : "simulated error";
}

int ibv_destroy_qp(struct verbs_qp *shown)
{
    struct pair *pair = (struct pair *)shown;
    const int32_t error = call(pair->device, __func__);
    *pair = (struct pair){0};
    return error;
}

int ibv_destroy_cq(struct verbs_cq *queue)
{
    return call(queue->device, __func__);
}

int ibv_dereg_mr(struct verbs_mr *shown)
{
    const struct region *region = (struct region *)shown;
    locked_bytes -= region->bytes;
    return call(region->device, __func__);
}

int ibv_dealloc_pd(struct verbs_pd *domain)
{
    return call(domain->device, __func__);
}

int ibv_close_device(struct verbs_context *context)
{
    return call((struct verbs_device *)context, __func__);
}
