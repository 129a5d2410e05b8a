/* What is asked of the kernel about one device or process, when it is needed. */
#include "worker/host/host.h"

#include <libgen.h>
#include <pthread.h>

glob_t host_find_files(const char *pattern)
{
    glob_t found = {0};
    glob(HOST_PATH("%s", pattern), 0, NULL, &found);
    return found;
}

void host_describe_gpu(struct gpu_info *gpu)
{
    char text[1024];
    gpu->path = pcie_path_read(HOST_PATH("/sys/bus/pci/devices/%s", gpu->pci), true);
    SCOPED_GLOB slots = host_find_files("/sys/bus/pci/slots/*/address");
    HOST_READ(text, "/proc/driver/nvidia/gpus/%s/information", gpu->pci);
    gpu->minor = (int32_t)MIN(host_parse_keyed_number(text, "Device Minor:"), INT32_MAX);
    for (size_t i = 0; i < slots.gl_pathc; i++) {
        if (text_read_file(slots.gl_pathv[i], text, sizeof text) && strlen(text) >= strlen("0000:00:00") &&
            text_starts_with(gpu->pci, text_trim(text)))
            TEXT_SET(gpu->slot, "%s", basename(dirname(slots.gl_pathv[i])));
    }
}

static int64_t sum_files(const char *pattern)
{
    char text[32];
    int64_t sum = UNKNOWN;
    SCOPED_GLOB files = host_find_files(pattern);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        if (text_read_file(files.gl_pathv[i], text, sizeof text) && host_parse_number(text) >= 0)
            sum = MAX(sum, 0) + MIN(host_parse_number(text), UINT32_MAX);
    }
    return sum;
}

static int64_t read_total(const char *pci, const char *file, const char *key)
{
    char text[1024];
    HOST_READ(text, "/sys/bus/pci/devices/%s/%s", pci, file);
    return host_parse_keyed_number(text, key);
}

/* Each end of the link counts what it receives, and only the port can count that the link went down. */
static int64_t read_both_ends(const char *pci, const char *file, const char *key)
{
    const int64_t own = read_total(pci, file, key);
    const int64_t of_port = read_total(pci, TEXT_OF("../%s", file), key);
    return of_port >= 0 ? of_port + MAX(own, 0) : own;
}

void host_read_errors(const char *pci, struct readings *readings)
{
    readings->values[READING_PCIE_CORRECTABLE] = read_both_ends(pci, "aer_dev_correctable", "TOTAL_ERR_COR");
    readings->values[READING_PCIE_NONFATAL] = read_total(pci, "aer_dev_nonfatal", "TOTAL_ERR_NONFATAL");
    readings->values[READING_PCIE_FATAL] = read_both_ends(pci, "aer_dev_fatal", "TOTAL_ERR_FATAL");
    readings->values[READING_HOST_CORRECTED] = sum_files("/sys/devices/system/edac/mc/mc*/ce_count");
    readings->values[READING_HOST_UNCORRECTED] = sum_files("/sys/devices/system/edac/mc/mc*/ue_count");
}

/* A sound process is in state D only for moments. */
bool host_is_stuck(uint32_t pid)
{
    enum { LOOKS = 5, PAUSE_US = 10000 };
    for (uint32_t i = 0; i < LOOKS; i++) {
        char text[512];
        HOST_READ(text, "/proc/%u/stat", pid);
        const char *name_end = strrchr(text, ')');
        if (name_end == NULL || !(text_starts_with(name_end, ") Z") || text_starts_with(name_end, ") D")))
            return false;
        usleep(PAUSE_US);
    }
    return true;
}

static void *do_nothing(void *unused)
{
    return unused;
}

uint64_t host_find_shortages(void)
{
    enum { SPARE_DESCRIPTORS = 8 }; /* a call that failed may have closed a few again */
    int spare[SPARE_DESCRIPTORS];
    pthread_t thread;
    uint64_t facts = 0;
    for (uint32_t i = 0; i < SPARE_DESCRIPTORS; i++)
        facts |= (spare[i] = dup(STDOUT_FILENO)) < 0 ? FACT_NO_DESCRIPTORS : 0U;
    for (uint32_t i = 0; i < SPARE_DESCRIPTORS; i++)
        close(spare[i]);
    if (pthread_create(&thread, NULL, do_nothing, NULL) != 0)
        return facts | FACT_NO_THREADS;
    pthread_detach(thread);
    return facts;
}
