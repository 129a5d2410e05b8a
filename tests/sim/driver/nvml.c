/* The fake NVML. It sees every GPU, whatever CUDA_VISIBLE_DEVICES hides. */
#include "tests/sim/sim.h"

#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum { HOLDER_PID = 4242 };

static char handles[256];

static int32_t gpu_of(nvmlDevice_t device)
{
    return (int32_t)((char *)device - handles);
}

/* A reading: the healthy one, or what is planted as `sensor:NAME`, plus `loaded:NAME` once a kernel has run.
 */
static unsigned reading(nvmlDevice_t device, const char *name, unsigned healthy)
{
    const int32_t gpu = gpu_of(device);
    const int64_t planted = sim_fault_on(gpu, "sensor", name);
    const int64_t added = sim.clock_ns > 0 ? sim_fault_on(gpu, "loaded", name) : 0;
    return (unsigned)((planted < 0 ? 0 : planted > 0 ? planted : healthy) + added);
}

static nvmlReturn_t status_of(nvmlDevice_t device)
{
    if (reading(device, "lost", 0))
        return NVML_ERROR_GPU_IS_LOST;
    return (nvmlReturn_t)reading(device, "status", NVML_SUCCESS);
}

#define FIGURE(call, name, healthy) \
    nvmlReturn_t call(nvmlDevice_t device, unsigned *figure) \
    { \
        *figure = reading(device, name, healthy); \
        return status_of(device); \
    }

FIGURE(nvmlDeviceGetCurrPcieLinkGeneration, "generation", sim.clock_ns > 0 ? 5 : 1)
FIGURE(nvmlDeviceGetCurrPcieLinkWidth, "width", 16)
FIGURE(nvmlDeviceGetMaxPcieLinkGeneration, "max_generation", 5)
FIGURE(nvmlDeviceGetMaxPcieLinkWidth, "max_width", 16)
FIGURE(nvmlDeviceGetPcieReplayCounter, "replays", 300)
FIGURE(nvmlDeviceGetPowerUsage, "power", 693000)
FIGURE(nvmlDeviceGetEnforcedPowerLimit, "power_limit", 700000)

FIGURE(nvmlDeviceGetPowerManagementDefaultLimit, "default_power_limit", 700000)

FIGURE(nvmlDeviceGetMinorNumber, "minor", (unsigned)gpu_of(device))
FIGURE(nvmlDeviceGetModuleId, "module_id", (unsigned)gpu_of(device) + 1)

nvmlReturn_t nvmlDeviceGetUnrepairableMemoryFlag_v1(nvmlDevice_t device, void *status);
nvmlReturn_t nvmlDeviceGetUnrepairableMemoryFlag_v1(nvmlDevice_t device, void *status)
{
    *(unsigned *)status = reading(device, "unrepairable", 0);
    return status_of(device);
}

nvmlReturn_t nvmlDeviceGetInforomConfigurationChecksum(nvmlDevice_t device, unsigned *checksum)
{
    *checksum = 0;
    return reading(device, "inforom", 0) ? NVML_ERROR_CORRUPTED_INFOROM : status_of(device);
}

/* nvmlRepairStatus_v1_t of nvml.h 13.0, as words: the version, a channel's repair and a TPC's. */
nvmlReturn_t sim_repair_status(nvmlDevice_t device, unsigned *words) __asm__("nvmlDeviceGetRepairStatus");
nvmlReturn_t sim_repair_status(nvmlDevice_t device, unsigned *words)
{
    words[1] = reading(device, "channel_repair", 0);
    words[2] = reading(device, "tpc_repair", 0);
    return words[0] == 0x100000c ? status_of(device) : NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}

/* nvmlGpuFabricInfo_v2_t and _v3_t of DCGM's dcgm_nvml.h, as words. A healthy mask has every field false. */
nvmlReturn_t sim_fabric_info(nvmlDevice_t device, unsigned *words) __asm__("nvmlDeviceGetGpuFabricInfoV");
nvmlReturn_t sim_fabric_info(nvmlDevice_t device, unsigned *words)
{
    const bool has_summary = words[0] == 0x3000028 && reading(device, "fabric_version", 3) == 3;
    if (!has_summary && words[0] != 0x2000024)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    words[7] = reading(device, "fabric", NVML_GPU_FABRIC_STATE_COMPLETED);
    words[8] = reading(device, "fabric_mask", 0x1aa);
    if (has_summary)
        words[9] = reading(device, "fabric_health", 1);
    return status_of(device);
}

nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t device, nvmlEccSramErrorStatus_t *status)
{
    status->bThresholdExceeded = reading(device, "sram_threshold", 0);
    return status->version == nvmlEccSramErrorStatus_v1 ? status_of(device)
                                                        : NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}

/* The aarch64 toolkit's nvml.h is older than this call. */
#ifndef nvmlMarginTemperature_v1
typedef struct {
    unsigned int version;
    int marginTemperature;
} nvmlMarginTemperature_t;
#define nvmlMarginTemperature_v1 (sizeof(nvmlMarginTemperature_t) | 1U << 24)
nvmlReturn_t nvmlDeviceGetMarginTemperature(nvmlDevice_t device, nvmlMarginTemperature_t *margin);
#endif

/* It falls by a degree with every reading, down to the planted one. */
nvmlReturn_t nvmlDeviceGetMarginTemperature(nvmlDevice_t device, nvmlMarginTemperature_t *margin)
{
    static int above = 3;
    above -= above > 0;
    margin->marginTemperature = (int)reading(device, "margin", 20) + above;
    return margin->version == nvmlMarginTemperature_v1 ? status_of(device)
                                                       : NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}

nvmlReturn_t nvmlDeviceGetEccMode(nvmlDevice_t device, nvmlEnableState_t *now, nvmlEnableState_t *pending)
{
    *now = *pending = (nvmlEnableState_t)reading(device, "ecc", NVML_FEATURE_ENABLED);
    return status_of(device);
}

nvmlReturn_t nvmlSystemGetConfComputeState(nvmlConfComputeSystemState_t *state)
{
    state->ccFeature = (unsigned)sim_fault("host", "confidential");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetVbiosVersion(nvmlDevice_t device, char *version, unsigned size)
{
    snprintf(version, size, "96.00.74.00.01");
    return status_of(device);
}

nvmlReturn_t nvmlDeviceGetBoardPartNumber(nvmlDevice_t device, char *number, unsigned size)
{
    snprintf(number, size, "692-2G520-0200-000");
    return status_of(device);
}

nvmlReturn_t nvmlInit_v2(void)
{
    return (nvmlReturn_t)sim_call("nvmlInit");
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size)
{
    snprintf(version, size, "%s", getenv("SIM_DRIVER") ?: "simulated");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *wanted, nvmlDevice_t *device)
{
    for (uint32_t gpu = 0; gpu < sim_gpu_count() && gpu < sizeof handles; gpu++) {
        char address[24];
        sim_pci_address((int32_t)gpu, address, sizeof address);
        *device = (nvmlDevice_t)&handles[gpu];
        if (strcasecmp(address, wanted) == 0)
            return reading(*device, "lost", 0) ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = sim_gpu_count();
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    *device = (nvmlDevice_t)&handles[index];
    return status_of(*device);
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *mode, unsigned *pending)
{
    *mode = *pending = (unsigned)sim_fault_on(gpu_of(device), "gpu", "mig");
    return status_of(device);
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode)
{
    *mode = (nvmlComputeMode_t)reading(device, "compute_mode", NVML_COMPUTEMODE_DEFAULT);
    return status_of(device);
}

nvmlReturn_t nvmlDeviceGetGridLicensableFeatures_v4(nvmlDevice_t device,
                                                    nvmlGridLicensableFeatures_t *licences)
{
    *licences = (nvmlGridLicensableFeatures_t){
        1, 2, {[1] = {.featureState = reading(device, "licensed", 1), .featureEnabled = 1}}};
    return status_of(device);
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *fabric)
{
    fabric->state =
        (nvmlGpuFabricState_t)(sim_is_ready() ? NVML_GPU_FABRIC_STATE_COMPLETED
                                              : reading(device, "fabric", NVML_GPU_FABRIC_STATE_COMPLETED));
    fabric->clusterUuid[0] = (unsigned char)reading(device, "cluster", 0);
    fabric->status = (nvmlReturn_t)reading(device, "fabric_status", NVML_SUCCESS);
    return status_of(device);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *correctable, unsigned *uncorrectable,
                                       unsigned *pending, unsigned *failed)
{
    *correctable = *uncorrectable = 2; /* mended long ago */
    *pending = reading(device, "remap_pending", 0);
    *failed = reading(device, "remap_failed", 0);
    return reading(device, "retirement_pending", 0) ? NVML_ERROR_NOT_SUPPORTED : status_of(device);
}

nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t device, nvmlEnableState_t *pending)
{
    *pending = (nvmlEnableState_t)reading(device, "retirement_pending", 0);
    return status_of(device);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t *type)
{
    *type = reading(device, "nvswitch", 0) ? NVML_NVLINK_DEVICE_TYPE_SWITCH : NVML_NVLINK_DEVICE_TYPE_GPU;
    return link < reading(device, "nvlinks", 18) ? status_of(device) : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *state)
{
    *state = link < reading(device, "nvlinks", 18) && !reading(device, "asleep", 0) ? NVML_FEATURE_ENABLED
                                                                                    : NVML_FEATURE_DISABLED;
    return reading(device, "asleep", 0) == 2 && link % 2 == 1 ? NVML_ERROR_NOT_SUPPORTED : status_of(device);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields)
{
    enum { NVLINK_CRC_ERRORS = 163, NVLINK_STATE = 165, RECOVERY_ACTION = 230 };
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        field->value.ullVal = UINT64_MAX;
        field->nvmlReturn = NVML_SUCCESS;
        field->valueType = field->fieldId == RECOVERY_ACTION ? NVML_VALUE_TYPE_UNSIGNED_INT
                                                             : NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        if (field->fieldId == RECOVERY_ACTION)
            field->value.uiVal = reading(device, "recovery_action", 0);
        else if (field->fieldId == NVML_FI_DEV_MEMORY_TEMP)
            field->value.ullVal = reading(device, "memory_temperature", 70);
        else if (field->fieldId == NVLINK_CRC_ERRORS)
            field->value.ullVal = field->scopeId == 3 ? reading(device, "nvlink_errors", 5) : 0;
        else if (field->fieldId == NVLINK_STATE)
            field->value.ullVal =
                field->scopeId < reading(device, "nvlinks", 18) ? 1U + (reading(device, "asleep", 0) > 0) : 0;
        else
            field->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
    }
    return status_of(device);
}

/* An H100's limit for its memory. */
nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t device, nvmlTemperatureThresholds_t which,
                                               unsigned *celsius)
{
    *celsius = 95;
    return which == NVML_TEMPERATURE_THRESHOLD_MEM_MAX ? status_of(device) : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index)
{
    *index = (unsigned)gpu_of(device);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t device, char *serial, unsigned size)
{
    snprintf(serial, size, "SERIAL%d", gpu_of(device));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetVirtualizationMode(nvmlDevice_t device, nvmlGpuVirtualizationMode_t *mode)
{
    *mode = sim_fault_on(gpu_of(device), "gpu", "virtual")
                ? NVML_GPU_VIRTUALIZATION_MODE_VGPU
                : (nvmlGpuVirtualizationMode_t)reading(device, "virtualization",
                                                       NVML_GPU_VIRTUALIZATION_MODE_NONE);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    if (memory->version != nvmlMemory_v2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memory->total = sim_memory_bytes();
    memory->used = sim_held_bytes(gpu_of(device));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *infos)
{
    *count = 0;
    if (sim.gpu == gpu_of(device))
        infos[(*count)++] = (nvmlProcessInfo_t){.pid = 1};
    if (sim_held_bytes(gpu_of(device)) > 0 && !sim_fault_on(gpu_of(device), "gpu", "unseen"))
        infos[(*count)++] =
            (nvmlProcessInfo_t){.pid = HOLDER_PID, .usedGpuMemory = sim_held_bytes(gpu_of(device))};
    return NVML_SUCCESS;
}

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *celsius)
{
    *celsius = 65;
    return status_of(device);
}

/* Under load a real H100 holds about 1500 of its 1980 MHz, and the other models are given the same share. */
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned *mhz)
{
    const int64_t most = sim_fault_on(gpu_of(device), "gpu", "clock_mhz");
    *mhz = reading(device, "clock", most > 0 ? (unsigned)most : 1500);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *causes)
{
    static uint32_t samples;
    *causes = reading(device, "power_cap", nvmlClocksThrottleReasonSwPowerCap) |
              reading(device, "slowdown", 0) |
              (samples++ < reading(device, "slow_samples", 0) ? nvmlClocksThrottleReasonHwSlowdown : 0);
    return status_of(device);
}

/* Every card has some from before. A planted `rising` count grows with every reading. */
nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long *count)
{
    static uint64_t added[NVML_MEMORY_ERROR_TYPE_COUNT];
    const bool corrected = type == NVML_MEMORY_ERROR_TYPE_CORRECTED;
    const char *name = corrected ? "corrected" : "uncorrected";
    added[type] += (uint64_t)sim_fault_on(gpu_of(device), "rising", name);
    *count = added[type] + reading(device, name, corrected || counter == NVML_AGGREGATE_ECC ? 7 : 0);
    return status_of(device);
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set)
{
    *set = (nvmlEventSet_t)&sim;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set)
{
    return types == nvmlEventTypeXidCriticalError ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned timeout_ms)
{
    static bool sent;
    for (uint32_t gpu = 0; gpu < sim_gpu_count(); gpu++) {
        if (reading((nvmlDevice_t)&handles[gpu], "lost", 0))
            return NVML_ERROR_GPU_IS_LOST;
    }
    *event = (nvmlEventData_t){.eventData = (uint64_t)sim_fault("sensor", "xid")};
    if (event->eventData == 0 || sent || sim.clock_ns == 0)
        return NVML_ERROR_TIMEOUT;
    sent = true;
    return NVML_SUCCESS;
}
/* NOLINTEND(misc-unused-parameters) */
