/* The fake NVML. It sees every GPU, whatever CUDA_VISIBLE_DEVICES hides. */
#include "tests/sim/sim.h"

#include <nvml.h>
#include <stdio.h>
#include <strings.h>

enum { HOLDER_PID = 4242 };

static char handles[256];

static int32_t gpu_of(nvmlDevice_t device)
{
    return (int32_t)((char *)device - handles);
}

nvmlReturn_t nvmlInit_v2(void)
{
    return (nvmlReturn_t)sim_call("nvmlInit");
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size)
{
    snprintf(version, size, "simulated");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *wanted, nvmlDevice_t *device)
{
    for (uint32_t gpu = 0; gpu < sim_gpu_count() && gpu < sizeof handles; gpu++) {
        char address[24];
        sim_pci_address((int32_t)gpu, address, sizeof address);
        *device = (nvmlDevice_t)&handles[gpu];
        if (strcasecmp(address, wanted) == 0)
            return NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_FOUND;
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
    *mode = sim_fault_on(gpu_of(device), "gpu", "virtual") ? NVML_GPU_VIRTUALIZATION_MODE_VGPU
                                                           : NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH;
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
    infos[0] = (nvmlProcessInfo_t){.pid = HOLDER_PID, .usedGpuMemory = sim_held_bytes(gpu_of(device))};
    *count = infos[0].usedGpuMemory > 0;
    return NVML_SUCCESS;
}

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *celsius)
{
    *celsius = 65;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned *mhz)
{
    *mhz = 1500;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts)
{
    *milliwatts = 693000;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *milliwatts)
{
    *milliwatts = 700000;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *causes)
{
    *causes =
        nvmlClocksThrottleReasonSwPowerCap | (uint64_t)sim_fault_on(gpu_of(device), "sensor", "slowdown");
    return NVML_SUCCESS;
}

/* Every card has some from before. A planted count grows with every reading. */
nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long *count)
{
    static uint64_t counts[2] = {7, 7};
    counts[type] += (uint64_t)sim_fault_on(
        gpu_of(device), "sensor", type == NVML_MEMORY_ERROR_TYPE_CORRECTED ? "corrected" : "uncorrected");
    *count = counts[type];
    return NVML_SUCCESS;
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
    static uint32_t waits;
    *event = (nvmlEventData_t){.eventData = (uint64_t)sim_fault("sensor", "xid")};
    return event->eventData != 0 && waits++ == 1 ? NVML_SUCCESS : NVML_ERROR_TIMEOUT;
}
/* NOLINTEND(misc-unused-parameters) */
