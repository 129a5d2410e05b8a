/* What the nodes' supervisors say to node 0 and it to them. docs/internals/design.md gives the order. */
#pragma once

#include "common/protocol.h"

enum {
    NODE_LIMIT = 4096,
    ANY_NODE = -1,
    NO_GPU = -1,
    JOB_BYTES = 128,
    REMEDY_BYTES = 176,
    SLOWEST_COUNT = 3,
    FINDINGS_TOLD = 64 * RANK_LIMIT, /* more than all checks can find; only a broken peer gets there */
    SETTINGS_TOLD = 256,
    CHECK_LIMIT = 32,
    METRIC_LIMIT = 48,
    SAMPLE_LIMIT = 1000,
    MESSAGE_BYTES_LEAST = 4096,
    MESSAGE_BYTES_MOST = 64 << 20,
};
_Static_assert((int)CHECK_COUNT <= CHECK_LIMIT && (int)METRIC_COUNT <= METRIC_LIMIT, "the tables must fit");

/* Its layout never changes, so that builds which agree on nothing else can still say so. */
struct hello {
    char job[JOB_BYTES];
    char build[96];
    char checks[256];   /* the chosen ones, by name */
    char settings[256]; /* whatever else all nodes must share */
    char host[HOST_BYTES];
    uint32_t nodes;
    int32_t node; /* or ANY_NODE */
    uint32_t join_left_ms;
    uint32_t wants_hosts;
};

/* Sent on joining; and again, with `start` set, once node 0 no longer waits for others. */
struct welcome {
    uint32_t node;
    uint32_t start;
};

/* Ordered so that the greater of two states describes both. */
enum state { STATE_SKIP, STATE_PASS, STATE_WARN, STATE_NOT_RUN, STATE_FAIL, STATE_COUNT };

struct results {
    uint8_t states[CHECK_LIMIT];
    float metrics[METRIC_LIMIT]; /* negative where there is none */
};

/* Nothing run, and no figures. */
static inline struct results results_none(void)
{
    struct results results;
    memset(results.states, STATE_NOT_RUN, sizeof results.states);
    for (uint32_t i = 0; i < METRIC_LIMIT; i++)
        results.metrics[i] = -1;
    return results;
}

/* What a node's rails offer to one of its ranks. What is unknown is 0 or "". */
struct rail_rating {
    float gbps;         /* the rank's share of the rails */
    float within_gbps;  /* the all-reduce within the node */
    uint32_t port_mbps; /* of the slowest rail */
    char port[28];      /* the adapter beside the rank's GPU */
};

struct rank_summary {
    uint32_t rank;
    uint32_t rank_count;
    struct gpu_info gpu;
    struct rail_rating rail;
    struct results results;
    struct conditions conditions; /* the worst under which any of its figures was taken */
    struct library_summary {
        uint32_t right, failed; /* the kinds of product, as in a record */
        int64_t code;
        char setup[64]; /* what else decides the call: the driver, the memory's power of two, and sharing */
    } library;
};

enum stage_kind {
    STAGE_JOINED,
    STAGE_SURVEYED, /* its ranks have been sent */
    STAGE_READY,    /* so have its local results and findings */
    STAGE_OUT_OF_TIME,
    STAGE_LOST, /* only node 0 says this of a node */
};

struct stage {
    uint64_t sound_ranks; /* a bit each; none if the node has failed */
    uint32_t kind;
    uint32_t left_ms;
    uint32_t judged; /* its speed is fit for a verdict */
    uint32_t longest_step_ms;
    uint32_t budget_ms; /* without --burn */
    uint32_t unused;
    char address[ADDRESS_BYTES]; /* its end of the link to node 0 */
};

enum certainty { CAUSE_UNKNOWN, CAUSE_GUESSED, CAUSE_KNOWN };

/* What the judge has concluded. */
struct finding {
    uint32_t reason;
    uint32_t check;    /* or CHECK_NONE */
    uint32_t advisory; /* by its nature; --strict and --tolerate come on top */
    uint32_t foreign;  /* another node's affair, which makes this one a `peer` at worst */
    int32_t node;
    int32_t gpu; /* as nvidia-smi counts, or NO_GPU */
    int32_t code;
    uint32_t cause; /* the signature that fits, or 0 */
    uint32_t certainty;
    char host[HOST_BYTES];
    char pci[24];
    char uuid[48];
    char call[CALL_BYTES];
    char detail[DETAIL_BYTES];
    char remedy[REMEDY_BYTES]; /* or "" for the reason's */
};

/* One of a node's NCCL settings, as NAME=VALUE. */
struct setting {
    char text[128];
};

/* How long one call may make no progress before it is a hang. */
struct stall_limits {
    uint32_t start_ms; /* for a call that starts a library */
    uint32_t work_ms;
};

/* One rank's step, before its node adds the GPU, the drill and the group's id. */
struct assignment {
    uint64_t seed;
    int32_t rank;
    uint32_t check;
    uint32_t flags;
    uint32_t effort;
    uint32_t limit_ms;
    struct stall_limits stall_limits;
    struct setting_range without;
    uint32_t serial; /* these six as in struct group */
    uint32_t size;
    uint32_t position;
    uint32_t message_bytes;
    uint32_t rail;
    uint32_t samples;
    uint32_t unused;
};

enum order_kind {
    ORDER_START,
    ORDER_CANCEL,
    ORDER_CANCEL_AS_HUNG,
    ORDER_BURN,          /* within the assignment's limit_ms */
    ORDER_READ_HEALTH,   /* with the stall limits for a budget of limit_ms */
    ORDER_MEASURE_AGAIN, /* the local checks in the assignment's flags, a bit each */
    ORDER_COUNT
};

struct order {
    struct assignment assignment; /* its rank is the node's own number for it */
    uint32_t kind;
    uint32_t unused;
    uint8_t group_id[GROUP_ID_BYTES];
};

/* A rank's record; or, before that, the id of the group that it is first in. */
struct news {
    uint32_t rank;
    uint32_t is_record;
    uint8_t group_id[GROUP_ID_BYTES];
    struct record record;
};

enum { BEAT_PERIOD_MS = 250 };

struct beat {
    uint64_t waiting_in_vain; /* a bit for each such rank */
    uint32_t burnt;           /* its burn is over, and what that found has been sent */
    uint32_t health_read;     /* likewise after ORDER_READ_HEALTH */
};

/* A piece of the text for --healthy-out. */
struct hosts {
    char text[2048];
};

/* The nodes that go on when --min-nodes has left others out. Otherwise it is all zeros. */
struct crew {
    uint32_t count;
    uint8_t nodes[NODE_LIMIT / 8]; /* a bit each */
    char master[ADDRESS_BYTES];    /* the first one's address */
};

static inline bool crew_has(const struct crew *crew, uint32_t node)
{
    return node < NODE_LIMIT && (crew->nodes[node / 8] >> node % 8 & 1);
}

/* Node 0's last word to a node, after the findings. */
struct conclusion {
    struct results results; /* of the checks across nodes */
    uint32_t findings_omitted;
    uint32_t carries_on; /* it is among at least --min-nodes healthy nodes */
    uint32_t healthy_nodes;
    uint32_t slowest_count;
    struct slow_node {
        uint32_t node;
        float ratio;
        char host[HOST_BYTES];
    } slowest[SLOWEST_COUNT];
    char transport[TRANSPORT_BYTES];
    struct crew crew;
};
