#include "worker/host/host.h"

#include "common/host_text.h"
#include "common/util.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { SMALL_SHM_MIB = 64 }; /* Docker's default */

static void device_path(char path[static PATH_MAX], const char *pci, const char *file)
{
    text_format(path, PATH_MAX, "%s/sys/bus/pci/devices/%s/%s", host_root(), pci, file);
}

static bool device_file_starts_with(const char *pci, const char *file, const char *prefix)
{
    char text[32];
    return host_read_file(text, sizeof text, "/sys/bus/pci/devices/%s/%s", pci, file) &&
           text_starts_with(text, prefix);
}

static void read_bus(struct host_facts *facts)
{
    char path[PATH_MAX];
    device_path(path, "", "");
    DIR *devices = opendir(path);
    if (devices == NULL)
        return;
    facts->bus_readable = true;
    for (const struct dirent *entry; facts->gpu_count < RANK_LIMIT && (entry = readdir(devices)) != NULL;) {
        /* Class 3 is a display controller; NVIDIA's switches and audio functions have others. */
        if (!device_file_starts_with(entry->d_name, "vendor", "0x10de") ||
            !device_file_starts_with(entry->d_name, "class", "0x03"))
            continue;
        char target[PATH_MAX] = "";
        device_path(path, entry->d_name, "driver");
        if (readlink(path, target, sizeof target - 1) > 0)
            TEXT_SET(facts->gpus[facts->gpu_count].driver, "%s", basename(target));
        TEXT_SET(facts->gpus[facts->gpu_count].pci, "%s", entry->d_name);
        facts->gpu_count++;
    }
    closedir(devices);
}

bool host_has_device(const char *name)
{
    char path[PATH_MAX];
    TEXT_SET(path, "%s/dev/%s", host_root(), name);
    return faccessat(AT_FDCWD, path, F_OK, 0) == 0 || errno == EPERM;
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
    glob_t found = {0};
    size_t denied = 0;
    TEXT_SET(path, "%s/dev/nvidia[0-9]*", host_root());
    const size_t count = glob(path, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    for (size_t i = count; i-- > 0;)
        denied += is_denied(found.gl_pathv[i], facts->gpu_denied, sizeof facts->gpu_denied);
    globfree(&found);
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
