#include "worker/host/host.h"

#include "common/host_text.h"
#include "common/util.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { SMALL_SHM_MIB = 64 }; /* Docker's default */

static bool device_file_starts_with(const char *pci, const char *file, const char *prefix)
{
    char text[32];
    return host_read_file(text, sizeof text, "/sys/bus/pci/devices/%s/%s", pci, file) &&
           text_starts_with(text, prefix);
}

static void read_bus(struct host_facts *facts)
{
    glob_t devices = host_find_files("/sys/bus/pci/devices/*");
    char path[PATH_MAX];
    char text[64];
    TEXT_SET(path, "%s/sys/bus/pci/devices", host_root());
    facts->bus_readable = access(path, R_OK) == 0;
    for (size_t i = 0; i < devices.gl_pathc && facts->gpu_count < RANK_LIMIT; i++) {
        const char *pci = basename(devices.gl_pathv[i]);
        /* Class 3 is a display controller; NVIDIA's switches and audio functions have others. */
        if (!device_file_starts_with(pci, "vendor", "0x10de") ||
            !device_file_starts_with(pci, "class", "0x03"))
            continue;
        struct listed_gpu *gpu = &facts->gpus[facts->gpu_count++];
        char target[PATH_MAX] = "";
        TEXT_SET(path, "%s/driver", devices.gl_pathv[i]);
        if (readlink(path, target, sizeof target - 1) > 0)
            TEXT_SET(gpu->driver, "%s", basename(target));
        TEXT_SET(gpu->pci, "%s", pci);
        host_read_file(gpu->device_id, sizeof gpu->device_id, "/sys/bus/pci/devices/%s/device", pci);
        host_read_file(text, sizeof text, "/sys/bus/pci/devices/%s/resource", pci);
        gpu->flags = LISTED_ON_BUS | (text_starts_with(text, "0x0000000000000000 ") ? LISTED_UNMAPPED : 0U);
        if (host_read_file(text, sizeof text, "/sys/bus/pci/devices/%s/driver_override", pci) &&
            text[0] != '(' && !text_starts_with(text, "nvidia"))
            gpu->flags |= LISTED_WITHHELD; /* it is "(null)" unless the GPU is kept for another driver */
    }
    globfree(&devices);
}

/* The kernel module keeps a GPU in its list after that has gone from the bus. */
static void read_module_list(struct host_facts *facts)
{
    glob_t folders = host_find_files("/proc/driver/nvidia/gpus/*");
    for (size_t i = 0; i < folders.gl_pathc && facts->bus_readable && facts->gpu_count > 0; i++) {
        const char *pci = basename(folders.gl_pathv[i]);
        struct listed_gpu *gpu = facts->gpus;
        char text[1024];
        char path[PATH_MAX];
        while (gpu < facts->gpus + facts->gpu_count && strcmp(gpu->pci, pci) != 0)
            gpu++;
        if (gpu == facts->gpus + RANK_LIMIT)
            break;
        facts->gpu_count += gpu == facts->gpus + facts->gpu_count;
        TEXT_SET(gpu->pci, "%s", pci);
        host_read_file(text, sizeof text, "/proc/driver/nvidia/gpus/%s/information", pci);
        const int64_t minor = host_parse_keyed_number(text, "Device Minor:");
        TEXT_SET(path, "%s/dev/nvidia%d", host_root(), (int)minor);
        if (minor >= 0)
            gpu->flags |= access(path, R_OK | W_OK) == 0 && strstr(text, "Excluded:\t Yes") == NULL
                              ? LISTED_FILE_OPEN
                              : LISTED_WITHHELD;
    }
    globfree(&folders);
}

bool host_has_device(const char *name)
{
    char path[PATH_MAX];
    TEXT_SET(path, "%s/dev/%s", host_root(), name);
    return access(path, F_OK) == 0 || errno == EPERM;
}

/* Asks without opening: opening a GPU's file starts the GPU, which can take seconds. */
static bool is_denied(const char *path, char *out, size_t size)
{
    struct stat file;
    if (access(path, R_OK | W_OK) == 0 || (errno != EPERM && errno != EACCES))
        return false;
    const char *name = path + strlen(host_root());
    if (errno == EPERM)
        text_format(out, size, "the container's device cgroup denies %s", name);
    else if (stat(path, &file) == 0)
        text_format(out, size, "the mode of %s, %03o with owner %u:%u, denies user %u", name,
                    file.st_mode & 0777, file.st_uid, file.st_gid, getuid());
    return out[0] != '\0';
}

static void read_devices(struct host_facts *facts)
{
    static const char *const needed[] = {"nvidiactl", "nvidia-uvm"};
    char path[PATH_MAX];
    glob_t found = host_find_files("/dev/nvidia[0-9]*");
    const size_t count = found.gl_pathc;
    size_t denied = 0;
    for (size_t i = count; i-- > 0;)
        denied += is_denied(found.gl_pathv[i], facts->gpu_denied, sizeof facts->gpu_denied);
    globfree(&found);
    facts->open_files = (uint32_t)(count - denied);
    if (denied == count)
        TEXT_SET(facts->denied, "%s", facts->gpu_denied);
    for (size_t i = COUNT_OF(needed); i-- > 0;) {
        TEXT_SET(path, "%s/dev/%s", host_root(), needed[i]);
        is_denied(path, facts->denied, sizeof facts->denied);
    }
    facts->uvm_absent = !host_has_device("nvidia-uvm");
}

static void read_shared_memory(struct host_facts *facts)
{
    char path[PATH_MAX];
    struct statvfs size;
    TEXT_SET(path, "%s/dev/shm", host_root());
    if (statvfs(path, &size) == 0)
        facts->shm_mib = (uint32_t)MIN((size.f_blocks * size.f_frsize + MIB - 1) / MIB, UINT32_MAX);
    else
        facts->shm_absent = errno == ENOENT;
}

/* HAMi, vcuda, nvshare, KubeShare and Run:ai hook the driver's calls to share a GPU's time out. */
static bool has_slicing_preload(void)
{
    static const char *const hooks[] = {"libvgpu.", "libcuda-control.", "libnvshare.", "libgemhook.",
                                        "/runai/"};
    const char *inherited = getenv("LD_PRELOAD");
    char preloads[4096];
    host_read_file(preloads, sizeof preloads / 2, "/etc/ld.so.preload");
    TEXT_ADD(preloads, "%s", inherited != NULL ? inherited : "");
    for (uint32_t i = 0; i < COUNT_OF(hooks); i++) {
        if (strstr(preloads, hooks[i]) != NULL)
            return true;
    }
    return false;
}

static uint64_t read_kind(const struct host_facts *facts)
{
    char text[1024];
    uint64_t found = host_has_device("dxg") ? FACT_WSL : 0U;
    host_read_file(text, sizeof text, "/sys/module/nvidia_uvm/parameters/uvm_disable_hmm");
    found |= text[0] == 'N' ? FACT_HMM : 0U;
    return found | (facts->shm_mib > 0 && facts->shm_mib <= SMALL_SHM_MIB ? FACT_SMALL_SHM : 0U);
}

const struct host_facts *host_facts(void)
{
    static struct host_facts facts;
    static bool known;
    char version[512];
    if (known)
        return &facts;
    read_bus(&facts);
    read_module_list(&facts);
    host_read_file(version, sizeof version, "/proc/driver/nvidia/version");
    host_parse_module_version(version, facts.module_version, sizeof facts.module_version);
    read_devices(&facts);
    read_shared_memory(&facts);
    facts.facts |= read_kind(&facts) | (facts.bus_readable && facts.gpu_count == 0 ? FACT_EMPTY_BUS : 0U);
    facts.partitioned = has_slicing_preload() || (facts.facts & FACT_WSL);
    known = true;
    return &facts;
}

void host_move_near(const char *pci)
{
    char list[1024];
    cpu_set_t allowed;
    cpu_set_t near;
    host_read_file(list, sizeof list, "/sys/bus/pci/devices/%s/local_cpulist", pci);
    host_parse_cpu_list(list, &near);
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    CPU_AND(&near, &near, &allowed);
    if (CPU_COUNT(&near) > 0)
        sched_setaffinity(0, sizeof near, &near);
}

const char *host_find_stray_driver(void)
{
    static const char *const folders[] = {
        "/usr/local/nvidia/lib64",
        "/usr/local/nvidia/lib",
        "/run/nvidia/driver/usr/lib/x86_64-linux-gnu",
        "/run/nvidia/driver/usr/lib/aarch64-linux-gnu",
        "/run/nvidia/driver/usr/lib64",
        "/home/kubernetes/bin/nvidia/lib64",
        "/var/lib/nvidia/lib64",
        "/run/opengl-driver/lib",
        "/usr/lib/wsl/lib",
        "/usr/lib/x86_64-linux-gnu/nvidia/current",
        "/usr/lib/aarch64-linux-gnu/nvidia/current",
        "/usr/lib64",
    };
    for (uint32_t i = 0; i < COUNT_OF(folders); i++) {
        char path[PATH_MAX];
        TEXT_SET(path, "%s%s/libcuda.so.1", host_root(), folders[i]);
        if (access(path, R_OK) == 0)
            return folders[i];
    }
    return NULL;
}
