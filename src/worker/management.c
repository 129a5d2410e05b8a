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
    X(DeviceGetComputeRunningProcesses_v3)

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
