/* The tables of checks and of their metrics. Their names are interface: add, never change. */
#pragma once

#include "common/reasons.h"

enum check_trait {
    TRAIT_ALONE = 1 << 0,  /* one GPU at a time, because they share what is measured */
    TRAIT_GROUP = 1 << 1,  /* runs on a communicator */
    TRAIT_PAIR = 1 << 2,   /* needs two ranks */
    TRAIT_DATA = 1 << 3,   /* verifies data, which a drill can corrupt */
    TRAIT_WITHIN = 1 << 4, /* a group check that stays within each node */
    TRAIT_ACROSS = 1 << 5, /* one that needs two nodes */
    TRAIT_COLLECTIVE = TRAIT_GROUP | TRAIT_PAIR | TRAIT_DATA,
};

/* X(ID, name, family, traits, reason when slow, what it proves), in the order of the battery.
 * The worker runs check_<name>. */
#define CHECKS(X) \
    X(DRIVER, driver, "", 0, OK, "the driver loads, the expected GPUs are there and free, a context opens") \
    X(HEALTH, health, "node", 0, OK, "NVML and the kernel log show nothing fatal, before and after") \
    X(PCIE, pcie, "node", TRAIT_DATA | TRAIT_ALONE, PCIE_SLOW, "host copies arrive intact, both ways") \
    X(LAUNCH, launch, "compute", TRAIT_DATA, LAUNCH_SLOW, "kernels launch and complete, in order") \
    X(GEMM, gemm, "compute", TRAIT_DATA, GEMM_SLOW, "cuBLASLt gives exact known answers, at full speed") \
    X(GEMM_LARGE, gemm_large, "compute", TRAIT_DATA, OK, \
      "so does a product with over 2^32 operand elements") \
    X(MEMORY, memory, "node", TRAIT_DATA, MEMORY_SLOW, \
      "all free GPU memory holds patterns and their inverses") \
    X(NETWORK, network, "comm", TRAIT_GROUP | TRAIT_ACROSS, OK, \
      "nodes reach each other on the ports NCCL uses") \
    X(NCCL, nccl, "comm", TRAIT_DATA | TRAIT_GROUP, OK, "one communicator over all ranks comes up") \
    X(P2P, p2p, "comm", TRAIT_COLLECTIVE | TRAIT_WITHIN, P2P_SLOW, \
      "every ordered pair of a node's GPUs exchanges data") \
    X(NIC, nic, "comm", TRAIT_COLLECTIVE | TRAIT_WITHIN, NIC_SLOW, "the node's RDMA adapters carry data") \
    X(ALLREDUCE, allreduce, "comm", TRAIT_COLLECTIVE, ALLREDUCE_SLOW, \
      "all-reduce gives exact sums, at full speed") \
    X(ALLGATHER, allgather, "comm", TRAIT_COLLECTIVE, ALLGATHER_SLOW, \
      "all-gather delivers every rank's data") \
    X(ALLTOALL, alltoall, "comm", TRAIT_COLLECTIVE, ALLTOALL_SLOW, \
      "ranks reach each other directly, all at once") \
    X(MULTI_ALLREDUCE, multi_allreduce, "comm", TRAIT_COLLECTIVE | TRAIT_ACROSS, MULTI_ALLREDUCE_SLOW, \
      "one all-reduce per rail, all at once") \
    X(OVERLAP, overlap, "comm", TRAIT_COLLECTIVE, OVERLAP_SLOW, \
      "GEMM and all-reduce stay right when run together") \
    X(BURN, burn, "", TRAIT_DATA, BURN_SLOW, "all that holds under lasting load, with --burn")

enum metric_kind {
    KIND_SPEED,      /* judged against siblings and the model's floor */
    KIND_HOST_SPEED, /* the same, but it depends on the host and may only warn */
    KIND_FIGURE,     /* more is better; only --min judges it */
    KIND_COST,       /* less is better; never judged */
};

/* X(ID, name, check, kind, label, unit). The burn's come last. */
#define METRICS(X) \
    X(PCIE_H2D, "pcie_h2d_gbps", PCIE, HOST_SPEED, "to GPU", "GB/s") \
    X(PCIE_D2H, "pcie_d2h_gbps", PCIE, HOST_SPEED, "from GPU", "GB/s") \
    X(LAUNCH_RATE, "launch_per_s", LAUNCH, HOST_SPEED, "round trips", "per s") \
    X(GEMM_BF16, "gemm_bf16_tflops", GEMM, SPEED, "bf16", "TFLOP/s") \
    X(GEMM_FP16, "gemm_fp16_tflops", GEMM, SPEED, "fp16", "TFLOP/s") \
    X(GEMM_FP32, "gemm_fp32_tflops", GEMM, SPEED, "fp32", "TFLOP/s") \
    X(GEMM_LARGE_TIME, "gemm_large_ms", GEMM_LARGE, COST, "product", "ms") \
    X(MEMORY_RATE, "memory_gbps", MEMORY, SPEED, "bandwidth", "GB/s") \
    X(MEMORY_SHARE, "memory_tested_pct", MEMORY, FIGURE, "tested", "% of free") \
    X(NCCL_INIT, "nccl_init_ms", NCCL, COST, "start", "ms") \
    X(NCCL_MEMORY, "nccl_memory_mib", NCCL, COST, "memory", "MiB") \
    X(P2P_RATE, "p2p_gbps", P2P, SPEED, "slowest pair", "GB/s") \
    X(P2P_LATENCY, "p2p_latency_us", P2P, COST, "latency", "us") \
    X(NIC_RATE, "nic_busbw_gbps", NIC, SPEED, "bus bandwidth", "GB/s") \
    X(NIC_LATENCY, "nic_latency_us", NIC, COST, "latency", "us") \
    X(ALLREDUCE_RATE, "allreduce_busbw_gbps", ALLREDUCE, SPEED, "bus bandwidth", "GB/s") \
    X(ALLREDUCE_LATENCY, "allreduce_latency_us", ALLREDUCE, COST, "latency", "us") \
    X(ALLGATHER_RATE, "allgather_busbw_gbps", ALLGATHER, SPEED, "bus bandwidth", "GB/s") \
    X(ALLGATHER_LATENCY, "allgather_latency_us", ALLGATHER, COST, "latency", "us") \
    X(ALLTOALL_RATE, "alltoall_busbw_gbps", ALLTOALL, SPEED, "bus bandwidth", "GB/s") \
    X(ALLTOALL_LATENCY, "alltoall_latency_us", ALLTOALL, COST, "latency", "us") \
    X(RAIL_RATE, "multi_allreduce_busbw_gbps", MULTI_ALLREDUCE, SPEED, "slowest rail", "GB/s") \
    X(RAIL_LATENCY, "multi_allreduce_latency_us", MULTI_ALLREDUCE, COST, "latency", "us") \
    X(OVERLAP_RATE, "overlap_busbw_gbps", OVERLAP, SPEED, "bus bandwidth", "GB/s") \
    X(BURN_RATE, "burn_tflops", BURN, SPEED, "speed", "TFLOP/s") \
    X(BURN_TEMPERATURE, "burn_temperature_c", BURN, COST, "temperature", "C") \
    X(BURN_POWER, "burn_power_w", BURN, FIGURE, "power", "W") \
    X(BURN_POWER_SHARE, "burn_power_pct", BURN, FIGURE, "at", "% of the limit") \
    X(BURN_CLOCK, "burn_clock_mhz", BURN, FIGURE, "clock", "MHz") \
    X(BURN_THROTTLED, "burn_throttled_pct", BURN, COST, "throttled", "% of the time")

enum check {
#define X(id, ...) CHECK_##id,
    CHECKS(X)
#undef X
        CHECK_COUNT,
    CHECK_NONE = CHECK_COUNT
};

enum metric {
#define X(id, ...) METRIC_##id,
    METRICS(X)
#undef X
        METRIC_COUNT
};

struct check_info {
    const char *name;
    const char *family;
    uint32_t traits;
    enum reason slow; /* REASON_OK if the check has no speed */
    const char *proves;
};

struct metric_info {
    const char *name;
    enum check check;
    enum metric_kind kind;
    const char *label;
    const char *unit;
};

extern const struct check_info checks[CHECK_COUNT];
extern const struct metric_info metrics[METRIC_COUNT];
