#include "worker/host.h"

#include "common/util.h"

#include <dirent.h>
#include <glob.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void device_path(char path[static PATH_MAX], const char *pci, const char *file)
{
    text_format(path, PATH_MAX, "%s/sys/bus/pci/devices/%s/%s", host_root(), pci, file);
}

static bool device_file_starts_with(const char *pci, const char *file, const char *prefix)
{
    char path[PATH_MAX];
    char text[32];
    device_path(path, pci, file);
    return text_read_file(path, text, sizeof text) && text_starts_with(text, prefix);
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

static void read_module_version(struct host_facts *facts)
{
    char path[PATH_MAX];
    char text[512];
    TEXT_SET(path, "%s/proc/driver/nvidia/version", host_root());
    text_read_file(path, text, sizeof text);
    /* The wording differs between the open and the closed module; the version is the first dotted number. */
    char *rest = NULL;
    for (char *word = strtok_r(text, " \n", &rest); word != NULL; word = strtok_r(NULL, " \n", &rest)) {
        if (word[strspn(word, "0123456789.")] == '\0' && strchr(word, '.') != NULL) {
            TEXT_SET(facts->module_version, "%s", word);
            return;
        }
    }
}

static void read_rdma_ports(struct host_facts *facts)
{
    char pattern[PATH_MAX];
    glob_t found = {0};
    TEXT_SET(pattern, "%s/sys/class/infiniband/*/ports/*/state", host_root());
    const size_t prefix = strlen(pattern) - strlen("*/ports/*/state");
    for (size_t i = 0, count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0; i < count; i++) {
        char state[32];
        const char *device = found.gl_pathv[i] + prefix;
        const char *port = strchr(device, '/') + strlen("/ports/");
        text_read_file(found.gl_pathv[i], state, sizeof state);
        if (strstr(state, "ACTIVE") != NULL)
            facts->rdma_active++;
        else
            TEXT_ADD(facts->rdma_down, "%s%.*s:%.*s", facts->rdma_down[0] != '\0' ? ", " : "",
                     (int)strcspn(device, "/"), device, (int)strcspn(port, "/"), port);
    }
    globfree(&found);
}

void host_read(struct host_facts *facts)
{
    *facts = (struct host_facts){0};
    read_bus(facts);
    read_module_version(facts);
    read_rdma_ports(facts);
}

void host_move_near(const char *pci)
{
    char path[PATH_MAX];
    char list[1024];
    cpu_set_t allowed;
    cpu_set_t near;
    device_path(path, pci, "local_cpulist");
    if (!text_read_file(path, list, sizeof list) || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    CPU_ZERO(&near);
    for (char *at = list; *at >= '0' && *at <= '9'; at += *at == ',') {
        const uint64_t first = strtoul(at, &at, 10);
        const uint64_t last = *at == '-' ? strtoul(at + 1, &at, 10) : first;
        for (uint64_t cpu = first; cpu <= MIN(last, CPU_SETSIZE - 1); cpu++)
            CPU_SET(cpu, &near);
    }
    CPU_AND(&near, &near, &allowed);
    if (CPU_COUNT(&near) > 0)
        sched_setaffinity(0, sizeof near, &near);
}
