#include "worker/host/interface.h"

#include "worker/host/host.h"

#define ADAPTERS "/sys/class/infiniband/"

enum {
    GIDS_SEARCHED = 32, /* for a port's interface; a container sees only the entries of its own */
    COUNTERS_LIMIT_MS = 100,
    SLOW_READ_NS = 1000000,
    SLOW_READS = 8, /* fewer may be our own waits for a CPU */
};

/* Most of these files are commands to the adapter's firmware, which can hang. */
static void read_line(struct task *task, const struct rdma_port *port, const char *file, char *out,
                      size_t size)
{
    task_enter(task,
               TEXT_OF("read(%s %s)", port->name, strstr(file, "counters/") != NULL ? basename(file) : file));
    text_read_file(HOST_PATH(ADAPTERS "%s/ports/%u/%s", port->adapter, port->number, file), out, size);
    out[strcspn(out, "\n")] = '\0';
}

static int64_t read_interface_number(const struct rdma_port *port, const char *file)
{
    char text[32] = "";
    if (port->interface[0] != '\0')
        HOST_READ(text, "/sys/class/net/%s/%s", port->interface, file);
    return host_parse_number(text);
}

static void read_port(struct task *task, struct rdma_port *port)
{
    char chip[32], board[32], type[32], file[32];
    read_line(task, port, "state", port->state_text, sizeof port->state_text);
    read_line(task, port, "link_layer", port->link_layer, sizeof port->link_layer);
    port->state = rdma_parse_state(port->state_text);
    if (rdma_is_active(port))
        read_line(task, port, "rate", port->rate_text, sizeof port->rate_text);
    else
        read_line(task, port, "phys_state", file, sizeof file);
    port->is_disabled = !rdma_is_active(port) && strstr(file, "Disabled") != NULL;
    port->rate_mbps = rdma_parse_rate(port->rate_text);
    HOST_READ(chip, ADAPTERS "%s/hca_type", port->adapter);
    HOST_READ(board, ADAPTERS "%s/board_id", port->adapter);
    HOST_READ(type, ADAPTERS "%s/node_type", port->adapter);
    text_add_words(port->model, sizeof port->model, text_trim(chip));
    text_add_words(port->model, sizeof port->model, text_trim(board));

    const bool ethernet = strcmp(port->link_layer, "Ethernet") == 0;
    const bool usual = ethernet || port->link_layer[0] == '\0' || strcmp(port->link_layer, "InfiniBand") == 0;
    port->is_foreign = !usual || strstr(type, "RNIC") != NULL;
    /* EFA is reached through a plug-in, which that setting does not steer. */
    port->choice = rdma_parse_choice(usual ? getenv("NCCL_IB_HCA") : NULL, port->adapter, port->number);
    for (uint32_t i = 0; ethernet && i < GIDS_SEARCHED && port->interface[0] == '\0'; i++)
        read_line(task, port, TEXT_OF("gid_attrs/ndevs/%u", i), port->interface, sizeof port->interface);
    port->mtu = read_interface_number(port, "mtu");
    char text[PATH_MAX];
    /* After its heading, this file begins with the preferred default route. */
    HOST_READ(text, "/proc/net/route");
    port->has_default_route =
        text_starts_with(strchrnul(text, '\n'), TEXT_OF("\n%s\t00000000\t", port->interface));
    port->path = pcie_path_read(HOST_PATH(ADAPTERS "%s/device", port->adapter), false);
    for (enum rdma_counter counter = 0; counter < RDMA_COUNTER_COUNT; counter++)
        port->counters[counter] = UNKNOWN;
}

/* A container's /sys may show the functions of all its neighbours. */
static bool has_device_file(const char *adapter)
{
    SCOPED_GLOB found = host_find_files(TEXT_OF(ADAPTERS "%s/device/infiniband_verbs/uverbs*", adapter));
    return found.gl_pathc > 0 && host_has_device(TEXT_OF("infiniband/%s", basename(found.gl_pathv[0])));
}

/* B200 and B300 boards manage their NVSwitches through adapters that show as InfiniBand at 100 Gb/s. Their
 * product data may need root. An smi device is a part of a ConnectX-8 that only its subnet manager uses. */
static bool is_internal(struct task *task, const struct rdma_port *port)
{
    char product[1024] = "";
    if (port->rate_mbps == 100000 && strcmp(port->link_layer, "InfiniBand") == 0) {
        task_enter(task, TEXT_OF("read(%s vpd)", port->name));
        HOST_READ(product, ADAPTERS "%s/device/vpd", port->adapter);
    }
    return text_starts_with(port->adapter, "smi") || strstr(port->model, "NVD0000000079") != NULL ||
           memmem(product, sizeof product, "SMDL=SW_MNG", strlen("SMDL=SW_MNG")) != NULL;
}

/* `path` is ADAPTER/ports/NUMBER. Only an SR-IOV function has the link physfn. */
static void add_port(struct task *task, struct buffer *ports, const char *path, bool function)
{
    struct rdma_port port = {.is_function = function};
    TEXT_SET(port.adapter, "%.*s", (int)strcspn(path, "/"), path);
    port.number = (uint32_t)strtoul(basename(path), NULL, 10);
    TEXT_SET(port.name, "%s:%u", port.adapter, port.number);
    if ((access(HOST_PATH(ADAPTERS "%s/device/physfn", port.adapter), F_OK) == 0) != function ||
        (function && !has_device_file(port.adapter)))
        return;
    read_port(task, &port);
    if (!is_internal(task, &port))
        buffer_add(ports, &port, sizeof port);
}

static int by_number(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

void rdma_read_ports(struct task *task, struct buffer *ports)
{
    ports->size = 0;
    task_enter(task, "glob(" ADAPTERS ")");
    SCOPED_GLOB paths = host_find_files(ADAPTERS "*/ports/[0-9]*");
    if (paths.gl_pathc > 0)
        qsort(paths.gl_pathv, paths.gl_pathc, sizeof *paths.gl_pathv, by_number);
    for (uint32_t functions = 0; functions < 2; functions++) {
        for (size_t i = 0; i < paths.gl_pathc; i++)
            add_port(task, ports, paths.gl_pathv[i] + strlen(host_root()) + strlen(ADAPTERS), functions);
    }
}

static int64_t read_counter(struct task *task, const struct rdma_port *port, enum rdma_counter counter)
{
    char text[32] = "";
    const char *file = rdma_counters[counter].file;
    if (counter == RDMA_COUNTER_CARRIER_DOWN)
        return read_interface_number(port, file);
    read_line(task, port, TEXT_OF("%scounters/%s", counter == RDMA_COUNTER_TIMEOUT ? "hw_" : "", file), text,
              sizeof text);
    return host_parse_number(text);
}

void rdma_read_counters(struct task *task, struct buffer *ports)
{
    const int64_t until_ms = clock_ms() + COUNTERS_LIMIT_MS;
    uint32_t slow_reads = 0;
    for (enum rdma_counter counter = 0; counter < RDMA_COUNTER_COUNT; counter++) {
        FOR_ITEMS (struct rdma_port, port, ports) {
            const int64_t began_ns = clock_ns();
            if (slow_reads >= SLOW_READS && clock_ms() > until_ms)
                return;
            if (rdma_is_in_use(port) && !port->is_function)
                port->counters[counter] = read_counter(task, port, counter);
            slow_reads += clock_ns() - began_ns > SLOW_READ_NS;
        }
    }
}
