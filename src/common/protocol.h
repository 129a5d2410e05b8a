/* What supervisors and workers say to each other. The structures travel as they are, little-endian and
 * without padding; both ends are the same build. */
#pragma once

#include "common/battery.h"
#include "common/facts.h"
#include "common/text.h"

enum {
    RANK_LIMIT = 64, /* on one node; also the most GPUs */
    GROUP_ID_BYTES = 128,
    HOST_BYTES = 72,
    CALL_BYTES = 48,
    DETAIL_BYTES = 384,
    RECORD_METRICS = 8,
    ADDRESS_BYTES = 48, /* a numeric IP address */
    NAME_BYTES = 256,   /* a DNS name */
    TRANSPORT_BYTES = 48,
    TEXT_BYTES = 1024,
    RDMA_NAME_BYTES = 64,
    RDMA_INTERFACE_BYTES = 16,
    PAIR_LIMIT = 16, /* the most ranks of a node for which the speed of each pair is kept */
};

/* A signature names this call, which can hang on a home folder. */
#define CALL_READ_SETTINGS "reading NCCL's files"

/* A worker is started as `WORKER_NAME WORKER_FLAG`, with its log on 1 and 2 and these beside them. */
#define WORKER_NAME "selftest-worker"
#define WORKER_FLAG "--internal-worker"
enum { WORKER_LINK_FD = 3, WORKER_PROGRESS_FD = 4 };

/* The page in which a worker shows where it is. The supervisor can read it even if the worker is stuck or
 * dead. */
struct progress {
    _Atomic uint64_t beats;    /* grows with every vendor call; 0 until the worker's own code runs */
    _Atomic uint32_t entered;  /* collectives begun on the current communicator, its start included */
    _Atomic uint32_t finished; /* of those, the ones known to be complete */
    _Atomic uint32_t starting; /* 1 in a call that starts a library, which may take long; 2 for twice that */
    uint32_t for_a_gpu;        /* set by the supervisor: start the driver without waiting for a step */
    char call[CALL_BYTES];
    char crashed_call[CALL_BYTES]; /* if the fatal signal has struck a thread in the background */
};

enum gpu_flag {
    GPU_MIG = 1 << 0,
    GPU_VIRTUAL = 1 << 1,
    GPU_INTEGRATED = 1 << 2,
    GPU_HELD_KNOWN = 1 << 3,
    GPU_PASSED_THROUGH = 1 << 4, /* to a virtual machine, which cannot see the real slot */
    GPU_LOST = 1 << 5,
    GPU_UNLICENSED = 1 << 6,
    GPU_PROHIBITED = 1 << 7, /* these two are compute modes */
    GPU_EXCLUSIVE = 1 << 8,
    GPU_FABRIC_PENDING = 1 << 9,
    GPU_FABRIC_FAILED = 1 << 10,
    GPU_PARTITIONED = 1 << 11, /* by MPS, a time-slicing preload or WSL: others have their share of it */
    GPU_COHERENT = 1 << 12,    /* its memory is also the host's, as on GH200 */
    GPU_SWITCHED = 1 << 13,    /* its NVLinks lead to NVSwitches */
    GPU_NVLINKS_OFF = 1 << 14, /* it has NVLinks, and none is active */
};

/* The PCIe links between a device and its root port. What is unknown is 0 or "". */
struct pcie_path {
    float gbps;                                   /* of the slowest link, one way */
    uint8_t width, most_width, speed, most_speed; /* of the weak hop; a speed is in GT/s */
    uint8_t slot_width;                           /* of the port that the device hangs on */
    char weak_hop[15]; /* the device below the link that is furthest behind what both its ends allow */
    char root[16];     /* devices under one root port share a switch */
};

struct gpu_info {
    char uuid[48];
    char pci[24];
    char model[64];
    char serial[32];
    char vbios[24];
    char part_number[32];
    char slot[16];
    struct pcie_path path;
    uint64_t clique;       /* the same for GPUs of several nodes that share NVLink; or 0 */
    uint64_t nvlink_peers; /* a bit for the index of each GPU that NVLink reaches */
    uint32_t nvlinks;      /* active ones, if the host has another GPU */
    uint32_t unused;
    uint64_t memory_bytes;
    uint64_t held_bytes; /* by others, before we opened a context; see GPU_HELD_KNOWN */
    uint32_t holder_pid; /* who holds the most, or 0 */
    uint32_t index;      /* as nvidia-smi counts */
    uint32_t architecture;
    uint32_t multiprocessors;
    uint32_t peak_memory_gbps; /* from clock and bus width, or 0 */
    uint32_t clock_mhz;        /* the highest of its multiprocessors, or 0 */
    uint32_t processes;        /* that NVML listed then, or UINT32_MAX */
    int32_t minor;             /* of its device file; these two are negative if unknown */
    int32_t module_id;
    uint32_t flags;
};

enum gpu_listing {
    LISTED_BY_CUDA = 1 << 0,
    LISTED_ON_BUS = 1 << 1,
    LISTED_FILE_OPEN = 1 << 2, /* its own device file is there for us */
    LISTED_WITHHELD = 1 << 3, /* that file is absent or denied, or the driver was told to leave the GPU out */
    LISTED_UNMAPPED = 1 << 4, /* the kernel has given its registers no address */
};

/* A GPU that the PCI bus or the kernel module lists. */
struct listed_gpu {
    char pci[24];
    char driver[24];   /* the kernel driver bound to it, or "" */
    char device_id[8]; /* which tells its model */
    uint32_t flags;
    uint32_t unused;
};

/* The first worker's answer to the survey step, ahead of its record. */
struct survey {
    char driver[32];
    char denied[160];       /* a GPU's device file that may not be opened, and why */
    char all_denied[160];   /* likewise a file that CUDA cannot do without */
    char nvml_trouble[160]; /* why NVML cannot be used, or "" */
    char lost[160];         /* the lost GPUs among those that CUDA does not show, and the evidence */
    char settings[2048];    /* NAME=VALUE lines that NCCL's files add to the environment */
    uint64_t facts;
    uint32_t lost_to_nvml; /* how many of them NVML counts, which makes them ours */
    uint32_t uvm_created;  /* by our own cuInit */
    uint32_t shm_mib;      /* the size of /dev/shm, or 0 if unknown */
    uint32_t chosen_gpus;  /* in CUDA_VISIBLE_DEVICES, or 0 */
    uint32_t gpu_count;
    uint32_t open_files;   /* the GPUs' device files that we may open */
    uint32_t only_in_nvml; /* how many GPUs NVML opens and CUDA does not show */
    uint32_t listed_count;
    struct listed_gpu listed[RANK_LIMIT];
    struct gpu_info gpus[RANK_LIMIT];
};

enum effort { EFFORT_LEAST, EFFORT_NORMAL, EFFORT_LONG, EFFORT_COUNT };
enum drill { DRILL_NONE, DRILL_WRONG, DRILL_SLOW, DRILL_HANG, DRILL_CRASH, DRILL_COUNT };

enum step_flag {
    STEP_SURVEY = 1 << 0,     /* list the GPUs or the RDMA ports; the step has no GPU */
    STEP_SHARED = 1 << 1,     /* keep to a small footprint, and do not judge occupancy */
    STEP_REHEARSAL = 1 << 2,  /* pose as a host of its own, so that NCCL accepts ranks on one GPU */
    STEP_RESOLVE = 1 << 3,    /* look up `address`, and answer with numeric ones in the record's detail */
    STEP_AFTERWARDS = 1 << 4, /* `health` after the load */
    STEP_ACROSS = 1 << 5,     /* the group spans nodes */
    STEP_EXPECTS_RDMA = 1 << 6,
    STEP_EXPLAIN = 1 << 7,      /* its figures may convict the GPU, so look for neighbours and settings */
    STEP_SAME_WORKER = 1 << 8,  /* all of the node's ranks change their group together, and are sound */
    STEP_PART_OF_NODE = 1 << 9, /* the group leaves out some of the GPUs that CUDA shows */
    STEP_LONE = 1 << 10,        /* the node has this one rank, so its communicator can start early */
    STEP_WITH_MEMORY = 1 << 11, /* a burn also passes over the free memory */
    STEP_CLOSE = 1 << 12,       /* close the communicator afterwards, as all of its ranks do */
    STEP_IMPATIENT = 1 << 13,   /* give up soon on lost RDMA packets, which would look like a hang */
    STEP_LOAD = 1 << 14,        /* `pcie` on all GPUs at once, or `rdma` timed on the offer's first port */
    STEP_NEAR = 1 << 15,        /* that port shares a PCIe switch with the GPU */
};

/* Steps with the same serial share a communicator, and another serial usually means fresh workers. Rank 0
 * starts each step by sending the group up, with a new id for a new serial, and only then do the other ranks
 * get theirs. */
struct group {
    uint32_t serial; /* 0 for a local check */
    uint32_t size;
    uint32_t rank;
    uint32_t message_bytes; /* the planner sets it, since all ranks must agree whatever their GPUs */
    uint32_t rail;          /* this rank's place among those of its node */
    uint32_t samples;       /* of `overlap` in a burn; else 0 */
    uint8_t id[GROUP_ID_BYTES];
};

/* What `nccl` sends in a group whose other messages have this size. */
static inline uint32_t probe_bytes(uint32_t message_bytes)
{
    return message_bytes / 64 > 4096 ? message_bytes / 64 : 4096;
}

/* Pairs lie half a group apart, and so on two nodes if it has two. The odd rank has rank 0, afterwards. */
static inline uint32_t group_partner(uint32_t rank, uint32_t size)
{
    const uint32_t half = size / 2;
    return rank < half ? rank + half : rank < 2 * half ? rank - half : 0;
}

/* What the node's RDMA ports offer to NCCL. */
struct rdma_offer {
    uint32_t active_ports;
    int32_t least_mtu;                    /* among the RoCE interfaces of the fastest ports in use, or 0 */
    char interface[RDMA_INTERFACE_BYTES]; /* which has that MTU */
    char first_port[RDMA_NAME_BYTES];     /* of the fastest, so not one for management; or "" */
};

/* The NCCL settings that a step leaves out, to test an excuse: those whose keys lie in this range. That means
 * the same on nodes whose settings differ. All zeros is no setting. */
struct setting_range {
    uint32_t first;
    uint32_t last;
};

/* A hash of the name in NAME=VALUE; or 0 for a setting that is never left out. */
uint32_t setting_key(const char *setting);
bool setting_is_in(struct setting_range range, const char *setting);

struct step {
    uint64_t seed;
    uint32_t check;
    uint32_t flags;
    uint32_t effort;
    uint32_t limit_ms; /* after which a local check stops repeating, and `network` stops waiting */
    uint32_t drill;
    uint32_t drill_percent;
    uint64_t chosen; /* the run's checks, a bit each, so that a step can prepare for a later one */
    struct setting_range without;
    struct group group;
    struct gpu_info gpu;
    struct rdma_offer rdma;
    char partner[48];         /* the UUID of a second sound GPU, for `libraries`; or "" */
    char address[NAME_BYTES]; /* this node's end of its link to the others, or "" */
    char libs[TEXT_BYTES];    /* the value of --libs */
    char command[TEXT_BYTES]; /* the first words after `--`, each followed by a newline */
};

/* One thing that a step has learnt, for the report: there it is check.name.key. */
struct item {
    char name[64];
    char key[24];
    char text[512];
};

struct measure {
    uint32_t metric;
    float value;
};

#define LIBRARY_LARGE (UINT32_C(1) << 31) /* among the kinds of product in a record, gemm_large's */
/* Once cuBLASLt has failed in any other kind, our kernels take over, and time some of the figures. */
#define LIBRARY_WAS_REPLACED(failed) (((failed) & ~LIBRARY_LARGE) != 0)

enum record_flag {
    /* Seen inside a collective, where every rank sees the same: it proves nothing about this one. */
    RECORD_COLLECTIVE = 1 << 0,
    RECORD_BROKE_OFF = 1 << 1, /* a vendor call failed after the cause that the record keeps */
    RECORD_ADVISORY = 1 << 2,  /* the step passed, and noticed this on the way */
    RECORD_INTERIM = 1 << 3,   /* from a worker: the step goes on, and this is what it has found so far */
    RECORD_SEE_LOG = 1 << 4,   /* the supervisor is to quote NCCL's warning from the worker's log */
};

/* What held the GPU back while a figure was taken. 0 is unknown. */
struct conditions {
    uint8_t neighbour;          /* another process was at work on the GPU */
    uint8_t best_clock_percent; /* the highest sample, of most_clock_mhz */
    uint16_t clock_events;      /* NVML's bits */
    uint16_t clock_mhz, most_clock_mhz;
    uint16_t memory_mhz, most_memory_mhz;
    uint16_t power_limit_w, default_power_limit_w;
};

/* Keeps in *worst whatever holds the GPU back more. */
void conditions_merge(struct conditions *worst, const struct conditions *other);

/* The different Xids that NVML has reported, followed by zeros. */
struct xids {
    uint16_t numbers[8];
};

void xids_add(struct xids *xids, uint64_t number);

/* What one rank saw in one step. It is never changed once it is in a ledger. All zeros means "not run". */
struct record {
    uint32_t reason; /* the plainest name for what was seen; the judge may find another behind it */
    uint32_t flags;
    uint64_t facts;
    int32_t code; /* the vendor's, if `call` returned one */
    uint32_t elapsed_ms;
    uint32_t quoted_at; /* where the words of a vendor or the kernel begin in the detail, or 0 */
    uint32_t measure_count;
    uint32_t library_right;  /* the kinds of product, a bit each, that cuBLASLt got right */
    uint32_t library_failed; /* the kind in which it failed alike each time, while ours was right */
    struct measure measures[RECORD_METRICS];
    struct conditions conditions;
    struct xids xids;
    float pair_gbps[PAIR_LIMIT];     /* of `p2p`, with each of the group's ranks */
    char transport[TRANSPORT_BYTES]; /* what NCCL used, such as "P2P NET/IB" */
    char call[CALL_BYTES];
    char detail[DETAIL_BYTES];
};

/* A failure; or with `advisory`, a warning. */
PRINTF_LIKE(3, 4) struct record record_of(enum reason reason, bool advisory, const char *format, ...);

/* Keeps the first cause: returns false, and changes nothing, if the record already holds a failure. */
PRINTF_LIKE(3, 4) bool record_fail(struct record *record, enum reason reason, const char *format, ...);

/* Adds a warning to a record that holds nothing yet. A failure replaces it. */
PRINTF_LIKE(3, 4) void record_warn(struct record *record, enum reason reason, const char *format, ...);

/* Ends the detail with a separator and the words of a vendor or the kernel, if there are any. */
void record_quote(struct record *record, const char *separator, const char *words);

/* For a worker that sees more behind a failure: takes the reason of `cause`, and keeps both details. */
void record_explain(struct record *record, const struct record *cause);

bool record_failed(const struct record *record);

/* Whether the step broke off, which leaves its worker unfit for more. A wrong result, or a gap in its
 * coverage, does not. */
bool record_stopped(const struct record *record);

void record_measure(struct record *record, enum metric metric, double value);

/* Like every figure, it is negative if there is none. */
double record_value(const struct record *record, enum metric metric);
