#include "worker/management.h"

#include "common/util.h"
#include "worker/driver.h"

#include <dlfcn.h>
#include <nvml.h>

#define NVML_CALLS(X) \
    X(Init_v2) \
    X(SystemGetDriverVersion) \
    X(DeviceGetHandleByPciBusId_v2) \
    X(DeviceGetIndex) \
    X(DeviceGetSerial) \
    X(DeviceGetMigMode) \
    X(DeviceGetVirtualizationMode) \
    X(DeviceGetMemoryInfo_v2) \
    X(DeviceGetComputeRunningProcesses_v3) \
    X(DeviceGetTemperature) \
    X(DeviceGetPowerUsage) \
    X(DeviceGetEnforcedPowerLimit) \
    X(DeviceGetClockInfo) \
    X(DeviceGetCurrentClocksThrottleReasons) \
    X(DeviceGetTotalEccErrors) \
    X(EventSetCreate) \
    X(DeviceRegisterEvents) \
    X(EventSetWait_v2)

/* CUDA 13 deprecates two of these for successors that older drivers lack. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static struct {
#define X(name) __typeof__(nvml##name) *name; /* NOLINT(bugprone-macro-parentheses) */
    NVML_CALLS(X)
#undef X
} nvml;

/* True if the call exists and succeeds. */
#define NVML(task, name, ...) \
    (nvml.name != NULL && task_enter_start(task, "nvml" #name) && nvml.name(__VA_ARGS__) == NVML_SUCCESS)

static bool load(struct task *task)
{
    void *library =
        task_enter_start(task, "dlopen(libnvidia-ml.so.1)") ? dlopen("libnvidia-ml.so.1", RTLD_NOW) : NULL;
    if (library == NULL)
        return false;
#define X(name) nvml.name = (__typeof__(nvml.name))dlsym(library, "nvml" #name);
    NVML_CALLS(X)
#undef X
    if (nvml.Init_v2 == NULL || !task_enter_start(task, "nvmlInit_v2"))
        return false;
    const nvmlReturn_t result = nvml.Init_v2();
    if (result == NVML_ERROR_LIB_RM_VERSION_MISMATCH)
        return driver_mismatch(task, (int32_t)result, (const void *)nvml.Init_v2);
    return result == NVML_SUCCESS;
}

static uint32_t largest_holder(struct task *task, nvmlDevice_t device)
{
    /* The entries have grown between drivers, so leave room for more than this header's size. */
    enum { PROCESS_LIMIT = 64 };
    nvmlProcessInfo_t processes[2 * PROCESS_LIMIT] = {{0}};
    unsigned count = PROCESS_LIMIT;
    if (!NVML(task, DeviceGetComputeRunningProcesses_v3, device, &count, processes))
        return 0;
    const nvmlProcessInfo_t *largest = processes;
    for (uint32_t i = 1; i < MIN(count, PROCESS_LIMIT); i++) {
        if (processes[i].usedGpuMemory > largest->usedGpuMemory)
            largest = &processes[i];
    }
    return largest->pid;
}

static void describe_gpu(struct task *task, struct gpu_info *gpu)
{
    nvmlDevice_t device;
    unsigned index;
    unsigned mig;
    unsigned pending_mig;
    nvmlGpuVirtualizationMode_t mode;
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
    if (!NVML(task, DeviceGetHandleByPciBusId_v2, gpu->pci, &device))
        return;
    if (NVML(task, DeviceGetIndex, device, &index))
        gpu->index = index;
    if (!NVML(task, DeviceGetSerial, device, gpu->serial, sizeof gpu->serial))
        gpu->serial[0] = '\0';
    if (NVML(task, DeviceGetMigMode, device, &mig, &pending_mig) && mig == NVML_DEVICE_MIG_ENABLE)
        gpu->flags |= GPU_MIG;
    if (NVML(task, DeviceGetVirtualizationMode, device, &mode) && mode == NVML_GPU_VIRTUALIZATION_MODE_VGPU)
        gpu->flags |= GPU_VIRTUAL;
    /* The handle is the whole card's, so its figure would count the other MIG slices. */
    if (!(gpu->flags & GPU_MIG) && NVML(task, DeviceGetMemoryInfo_v2, device, &memory)) {
        gpu->flags |= GPU_HELD_KNOWN;
        gpu->held_bytes = memory.used;
        gpu->holder_pid = largest_holder(task, device);
    }
}

void management_describe(struct task *task, struct survey *survey)
{
    char version[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE];
    if (!load(task))
        return;
    if (NVML(task, SystemGetDriverVersion, version, sizeof version))
        TEXT_SET(survey->driver, "%s", version);
    for (uint32_t i = 0; i < survey->gpu_count; i++)
        describe_gpu(task, &survey->gpus[i]);
}

static struct {
    bool begun;
    nvmlDevice_t device;
    nvmlEventSet_t events;
    unsigned long long ecc_errors[2]; /* by nvmlMemoryErrorType_t */
    bool ecc_known[2];
} watched;

static bool count_ecc_errors(struct task *task, nvmlMemoryErrorType_t type, unsigned long long *count)
{
    return NVML(task, DeviceGetTotalEccErrors, watched.device, type, NVML_VOLATILE_ECC, count);
}

void management_watch(struct task *task)
{
    if (watched.begun)
        return;
    watched.begun = true;
    if (!load(task) || !NVML(task, DeviceGetHandleByPciBusId_v2, task->step->gpu.pci, &watched.device)) {
        watched.device = NULL;
        return;
    }
    for (nvmlMemoryErrorType_t type = 0; type <= NVML_MEMORY_ERROR_TYPE_UNCORRECTED; type++)
        watched.ecc_known[type] = count_ecc_errors(task, type, &watched.ecc_errors[type]);
    /* On a shared GPU an Xid may be another program's doing. */
    if (task_is_shared(task) || !NVML(task, EventSetCreate, &watched.events) ||
        !NVML(task, DeviceRegisterEvents, watched.device, nvmlEventTypeXidCriticalError, watched.events))
        watched.events = NULL;
}

static void look_for_ecc_errors(struct task *task)
{
    for (nvmlMemoryErrorType_t type = 0; type <= NVML_MEMORY_ERROR_TYPE_UNCORRECTED; type++) {
        unsigned long long count;
        if (!watched.ecc_known[type] || !count_ecc_errors(task, type, &count) ||
            count <= watched.ecc_errors[type])
            continue;
        if (type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED)
            record_fail(task->record, REASON_ECC_ERROR, "%llu new uncorrectable ECC errors",
                        count - watched.ecc_errors[type]);
        else
            record_warn(task->record, REASON_ECC_ERROR, "%llu new corrected ECC errors",
                        count - watched.ecc_errors[type]);
    }
}

/* Only these mean the hardware. Programs cause others, such as 13, 31, 43 and 45. */
static void look_for_xids(struct task *task)
{
    static const struct {
        uint32_t number;
        const char *meaning;
    } fatal[] = {
        {48, "a double-bit ECC error"},
        {64, "a row could not be remapped"},
        {74, "an NVLink error"},
        {79, "the GPU has fallen off the bus"},
        {95, "an uncontained memory error"},
        {119, "the GSP did not answer"},
        {120, "a GSP error"},
        {140, "an unrecovered ECC error"},
    };
    nvmlEventData_t event;
    for (uint32_t n = 0;
         n < 64 && watched.events != NULL && NVML(task, EventSetWait_v2, watched.events, &event, 0); n++) {
        for (uint32_t i = 0; i < COUNT_OF(fatal); i++) {
            if (event.eventData == fatal[i].number)
                record_fail(task->record, REASON_XID, "Xid %u: %s", fatal[i].number, fatal[i].meaning);
        }
    }
}

/* The software power cap is not among them: a healthy card under load sits at it. */
static const char *slowdown_of(unsigned long long causes)
{
    if (causes & nvmlClocksThrottleReasonHwPowerBrakeSlowdown)
        return "the power brake";
    if (causes & (nvmlClocksThrottleReasonHwThermalSlowdown | nvmlClocksThrottleReasonSwThermalSlowdown))
        return "thermal slowdown";
    return causes & nvmlClocksThrottleReasonHwSlowdown ? "hardware slowdown" : NULL;
}

void management_sample(struct task *task)
{
    struct record *record = task->record;
    nvmlDevice_t device = watched.device;
    unsigned celsius = 0;
    unsigned mhz = 0;
    unsigned milliwatts;
    unsigned limit_milliwatts;
    unsigned long long causes;
    if (device == NULL)
        return;
    if (NVML(task, DeviceGetTemperature, device, NVML_TEMPERATURE_GPU, &celsius))
        record_measure(record, METRIC_BURN_TEMPERATURE, celsius);
    if (NVML(task, DeviceGetClockInfo, device, NVML_CLOCK_SM, &mhz))
        record_measure(record, METRIC_BURN_CLOCK, mhz);
    if (NVML(task, DeviceGetPowerUsage, device, &milliwatts)) {
        record_measure(record, METRIC_BURN_POWER, milliwatts / 1e3);
        if (NVML(task, DeviceGetEnforcedPowerLimit, device, &limit_milliwatts))
            record_measure(record, METRIC_BURN_POWER_SHARE, 100.0 * milliwatts / limit_milliwatts);
    }
    if (NVML(task, DeviceGetCurrentClocksThrottleReasons, device, &causes)) {
        record_measure(record, METRIC_BURN_THROTTLED, slowdown_of(causes) != NULL ? 100 : 0);
        if (slowdown_of(causes) != NULL && record->reason == REASON_NOT_RUN)
            TEXT_SET(record->detail, "%s, at %u MHz and %u C", slowdown_of(causes), mhz, celsius);
    }
    look_for_ecc_errors(task);
    look_for_xids(task);
}
