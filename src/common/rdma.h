/* An RDMA port as the kernel and NCCL's settings show it. A worker reads it, and the supervisor judges it. */
#pragma once

#include "common/host_text.h"
#include "common/protocol.h"

/* The kernel's numbers for a port's state. In INIT and ARMED the link is up, but not yet usable. */
enum { RDMA_DOWN = 1, RDMA_INIT, RDMA_ARMED, RDMA_ACTIVE, RDMA_ACTIVE_DEFER };

/* The number in "4: ACTIVE", or UNKNOWN. */
int64_t rdma_parse_state(const char *text);

/* The Mb/s in "2.5 Gb/sec (1X SDR)", or UNKNOWN. */
int64_t rdma_parse_rate(const char *text);

/* Allowed ports include those that only a prefix matches, or that a list of exclusions spares. */
enum rdma_choice { RDMA_LEFT_OUT, RDMA_ALLOWED, RDMA_NAMED };

/* What a value of NCCL_IB_HCA, which may be NULL, makes of a port. */
enum rdma_choice rdma_parse_choice(const char *list, const char *adapter, uint32_t port);

/* X(ID, file, history, blip, per hour). A count of `history` from before the run warns. A rise fails if it
 * exceeds the blip plus what the time allows. The hourly rates are those of NVIDIA's NVSentinel, and the
 * other two columns are ours. All count trouble on the wire, which no neighbour's traffic and no peer can
 * cause. The last is the exception: it judges nothing, and only tells which port a stuck transfer took. */
#define RDMA_COUNTERS(X) \
    X(LINK_DOWNED, "link_downed", 10, 0, 0) \
    X(CARRIER_DOWN, "carrier_down_count", 20, 0, 0) \
    X(SYMBOL, "symbol_error", 10000, 10, 120) \
    X(RECOVERY, "link_error_recovery", 100, 1, 300) \
    X(RECEIVE, "port_rcv_errors", 10000, 10, 36000) \
    X(INTEGRITY, "local_link_integrity_errors", 10, 1, 0) \
    X(OVERRUN, "excessive_buffer_overrun_errors", 10, 1, 0) \
    X(TIMEOUT, "local_ack_timeout_err", INT64_MAX, INT64_MAX, 0)

#define X(id, ...) RDMA_COUNTER_##id,
enum rdma_counter { RDMA_COUNTERS(X) RDMA_COUNTER_COUNT };
#undef X

extern const struct rdma_counter_row {
    const char *file;
    int64_t history;
    int64_t blip;
    int64_t per_hour;
} rdma_counters[RDMA_COUNTER_COUNT];

/* What cannot be read is "" or UNKNOWN. */
struct rdma_port {
    char adapter[RDMA_NAME_BYTES];
    uint32_t number;
    char name[RDMA_NAME_BYTES]; /* such as mlx5_0:1 */
    char state_text[24];
    char rate_text[32];
    char link_layer[16];
    char model[64];                       /* the chip and the board */
    char interface[RDMA_INTERFACE_BYTES]; /* of a RoCE port */
    int64_t state;
    int64_t rate_mbps;
    int64_t mtu; /* the interface's */
    uint32_t choice;
    uint8_t is_disabled; /* on purpose, as the unused planes of an adapter are */
    uint8_t has_default_route;
    uint8_t is_function; /* an SR-IOV function whose adapter is on this host, and has the link's counters */
    uint8_t is_foreign;  /* neither InfiniBand nor RoCE, such as EFA and iWARP */
    int64_t counters[RDMA_COUNTER_COUNT];
    struct pcie_path path;
    struct record loopback;
};

bool rdma_is_active(const struct rdma_port *port);

/* Whether the port is active, and NCCL_IB_HCA allows it. */
bool rdma_is_in_use(const struct rdma_port *port);

/* Such as ACTIVE. */
const char *rdma_state_name(const struct rdma_port *port);

/* The payload of a RoCE packet on an interface with this MTU. */
int64_t rdma_roce_mtu(int64_t interface_mtu);
