/* What NVML and the kernel log say about one GPU. Workers read it, and the supervisor judges it. */
#pragma once

#include "common/reasons.h"

/* X(ID, name in the report). The names are interface; docs/internals/health.md explains them. */
#define READINGS(X) \
    X(ECC_CORRECTED, ecc_corrected) \
    X(ECC_UNCORRECTED, ecc_uncorrected) \
    X(ECC_ENABLED, ecc_enabled) \
    X(SRAM_THRESHOLD, sram_threshold_exceeded) \
    X(UNREPAIRABLE, unrepairable_memory) \
    X(HOST_CORRECTED, host_ecc_corrected) \
    X(HOST_UNCORRECTED, host_ecc_uncorrected) \
    X(REMAPPED_ROWS, remapped_rows) \
    X(REMAP_PENDING, remap_pending) \
    X(REMAP_FAILED, remap_failed) \
    X(RETIREMENT_PENDING, retirement_pending) \
    X(REPAIR_PENDING, repair_pending) \
    X(RECOVERY_ACTION, recovery_action) \
    X(FABRIC_STATE, fabric_state) \
    X(FABRIC_HEALTH, fabric_health) \
    X(FABRIC_DEGRADED, fabric_degraded) \
    X(FABRIC_BAD_ROUTE, fabric_route_unhealthy) \
    X(FABRIC_MISCONFIGURED, fabric_misconfigured) \
    X(NVLINKS, nvlinks_active) \
    X(NVLINK_ERRORS, nvlink_errors) \
    X(PCIE_GENERATION, pcie_generation) \
    X(PCIE_WIDTH, pcie_width) \
    X(PCIE_MAX_GENERATION, pcie_max_generation) \
    X(PCIE_MAX_WIDTH, pcie_max_width) \
    X(PCIE_SLOT_WIDTH, pcie_slot_width) \
    X(PCIE_REPLAYS, pcie_replays) \
    X(PCIE_CORRECTABLE, pcie_correctable_errors) \
    X(PCIE_NONFATAL, pcie_nonfatal_errors) \
    X(PCIE_FATAL, pcie_fatal_errors) \
    X(TEMPERATURE, temperature_c) \
    X(POWER_LIMIT, power_limit_w) \
    X(DEFAULT_POWER_LIMIT, default_power_limit_w) \
    X(MIG, mig_enabled) \
    X(LICENSED, vgpu_licensed) \
    X(COMPUTE_MODE, compute_mode) \
    X(OTHER_PROCESSES, other_processes) \
    X(LOAD_SAMPLES, load_samples) \
    X(THROTTLED_SAMPLES, throttled_samples) \
    X(STILL_THROTTLED, throttled_at_end) \
    X(SLOWDOWNS, slowdowns) \
    X(THROTTLED_CLOCK, throttled_clock_mhz) \
    X(THROTTLED_TEMPERATURE, throttled_temperature_c) \
    X(NVML_ERROR, nvml_error) \
    X(NEW_XID, new_xid) \
    X(LOGGED_XIDS, logged_xids) \
    X(LAST_XID, last_xid) \
    X(LAST_XID_RECORD, last_xid_record) \
    X(CONTAINED_XIDS, contained_xids)

#define X(id, name) READING_##id,
enum reading { READINGS(X) READING_COUNT };
#undef X

enum { UNKNOWN = -1 };

struct readings {
    int64_t values[READING_COUNT]; /* negative if unknown */
};

extern const char *const reading_names[READING_COUNT];

struct readings readings_unknown(void);

/* Takes over what `newer` knows. */
void readings_update(struct readings *readings, const struct readings *newer);

/* Of NVML's clock event reasons, the gravest that a healthy card never has; or NULL. */
const char *slowdown_name(uint64_t causes);

/* Fewer throttled samples than this are a transient. */
enum { THROTTLED_SAMPLES = 3 };

enum { XID_FALLEN_OFF = 79, XID_CONTAINED = 94 };
