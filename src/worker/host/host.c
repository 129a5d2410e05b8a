#include "worker/host/host.h"

#include <fnmatch.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

enum { SMALL_SHM_MIB = 64 }; /* Docker's default */

#define READ_DEVICE(array, pci, file) HOST_READ(array, "/sys/bus/pci/devices/%s/" file, pci)

static void read_bus(struct survey *facts)
{
    SCOPED_GLOB devices = host_find_files("/sys/bus/pci/devices/*");
    char text[64];
    facts->facts |= access(HOST_PATH("/sys/bus/pci/devices"), R_OK) != 0 ? FACT_UNREADABLE_BUS : 0U;
    for (size_t i = 0; i < devices.gl_pathc && facts->listed_count < RANK_LIMIT; i++) {
        const char *pci = basename(devices.gl_pathv[i]);
        /* Class 3 is a display controller; NVIDIA's switches and audio functions have others. */
        if (!READ_DEVICE(text, pci, "vendor") || !text_starts_with(text, "0x10de") ||
            !READ_DEVICE(text, pci, "class") || !text_starts_with(text, "0x03"))
            continue;
        struct listed_gpu *gpu = &facts->listed[facts->listed_count++];
        char target[PATH_MAX] = "";
        if (readlink(TEXT_OF("%s/driver", devices.gl_pathv[i]), target, sizeof target - 1) > 0)
            TEXT_SET(gpu->driver, "%s", basename(target));
        TEXT_SET(gpu->pci, "%s", pci);
        READ_DEVICE(gpu->device_id, pci, "device");
        READ_DEVICE(text, pci, "resource");
        gpu->flags = LISTED_ON_BUS | (text_starts_with(text, "0x0000000000000000 ") ? LISTED_UNMAPPED : 0U);
        if (READ_DEVICE(text, pci, "driver_override") && text[0] != '(' && !text_starts_with(text, "nvidia"))
            gpu->flags |= LISTED_WITHHELD; /* it is "(null)" unless the GPU is kept for another driver */
    }
}

/* A container's /dev is a tmpfs with the GPUs that it was given. On the host's own, an absent file is
 * nobody's choice. */
static bool has_hosts_dev(void)
{
    static char mounts[1 << 16];
    return HOST_READ(mounts, "/proc/self/mounts") && strstr(mounts, " /dev devtmpfs ") != NULL &&
           strstr(mounts, " /dev tmpfs ") == NULL;
}

/* The kernel module keeps a GPU in its list after that has gone from the bus. */
static void read_module_list(struct survey *facts)
{
    SCOPED_GLOB folders = host_find_files("/proc/driver/nvidia/gpus/*");
    for (size_t i = 0; i < folders.gl_pathc && facts->listed_count > 0; i++) {
        const char *pci = basename(folders.gl_pathv[i]);
        struct listed_gpu *gpu = facts->listed;
        char text[1024];
        while (gpu < facts->listed + facts->listed_count && strcmp(gpu->pci, pci) != 0)
            gpu++;
        if (gpu == facts->listed + RANK_LIMIT)
            break;
        facts->listed_count += gpu == facts->listed + facts->listed_count;
        TEXT_SET(gpu->pci, "%s", pci);
        HOST_READ(text, "/proc/driver/nvidia/gpus/%s/information", pci);
        facts->facts |= fnmatch("Model:* B[123]00*", TEXT_OF("%.*s", (int)strcspn(text, "\n"), text), 0) == 0
                            ? FACT_BLACKWELL
                            : 0U;
        const int64_t minor = host_parse_keyed_number(text, "Device Minor:");
        const bool is_ours = access(HOST_PATH("/dev/nvidia%d", (int)minor), R_OK | W_OK) == 0 ||
                             (errno == ENOENT && has_hosts_dev());
        if (minor >= 0)
            gpu->flags |=
                is_ours && strstr(text, "Excluded:\t Yes") == NULL ? LISTED_FILE_OPEN : LISTED_WITHHELD;
    }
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

static void read_devices(struct survey *facts)
{
    SCOPED_GLOB found = host_find_files("/dev/nvidia[0-9]*");
    const size_t count = found.gl_pathc;
    size_t denied = 0;
    for (size_t i = count; i-- > 0;)
        denied += is_denied(found.gl_pathv[i], facts->denied, sizeof facts->denied);
    facts->open_files = (uint32_t)(count - denied);
    if (denied == count)
        TEXT_SET(facts->all_denied, "%s", facts->denied);
    is_denied(HOST_PATH("/dev/nvidia-uvm"), facts->all_denied, sizeof facts->all_denied);
    is_denied(HOST_PATH("/dev/nvidiactl"), facts->all_denied, sizeof facts->all_denied);
    facts->facts |= host_has_device("nvidia-uvm") ? 0U : FACT_NO_UVM_FILE;
}

static void read_shared_memory(struct survey *facts)
{
    struct statvfs size;
    if (statvfs(HOST_PATH("/dev/shm"), &size) == 0)
        facts->shm_mib = (uint32_t)MIN((size.f_blocks * size.f_frsize + MIB - 1) / MIB, UINT32_MAX);
    else
        facts->facts |= errno == ENOENT ? FACT_NO_SHM : 0U;
}

/* HAMi, vcuda, nvshare, KubeShare and Run:ai hook the driver's calls to share a GPU's time out. */
static bool has_slicing_preload(void)
{
    static const char *const hooks[] = {"libvgpu.", "libcuda-control.", "libnvshare.", "libgemhook.",
                                        "/runai/"};
    char preloads[2048];
    HOST_READ(preloads, "/etc/ld.so.preload");
    return ANY_OF(hook, hooks, COUNT_OF(hooks),
                  strstr(preloads, *hook) != NULL || strstr(getenv("LD_PRELOAD") ?: "", *hook) != NULL);
}

static uint64_t read_kind(const struct survey *facts)
{
    char text[8];
    HOST_READ(text, "/sys/module/nvidia_uvm/parameters/uvm_disable_hmm");
    return (host_has_device("dxg") ? FACT_WSL | FACT_SLICED : 0U) |
           (has_slicing_preload() ? FACT_SLICED : 0U) | (text[0] == 'N' ? FACT_HMM : 0U) |
           (!(facts->facts & FACT_UNREADABLE_BUS) && facts->listed_count == 0 ? FACT_EMPTY_BUS : 0U) |
           (facts->shm_mib > 0 && facts->shm_mib <= SMALL_SHM_MIB ? FACT_SMALL_SHM : 0U);
}

const struct survey *host_facts(void)
{
    static struct survey facts;
    static bool known;
    char version[512];
    if (known)
        return &facts;
    read_bus(&facts);
    read_module_list(&facts);
    HOST_READ(version, "/proc/driver/nvidia/version");
    host_parse_module_version(version, facts.driver, sizeof facts.driver);
    read_devices(&facts);
    read_shared_memory(&facts);
    facts.facts |= read_kind(&facts);
    known = true;
    return &facts;
}

void host_move_near(const char *pci)
{
    char list[1024];
    cpu_set_t allowed;
    cpu_set_t near;
    READ_DEVICE(list, pci, "local_cpulist");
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
    const char *const *found = FIRST_OF(folder, folders, COUNT_OF(folders),
                                        access(HOST_PATH("%s/libcuda.so.1", *folder), R_OK) == 0);
    return found != NULL ? *found : NULL;
}
