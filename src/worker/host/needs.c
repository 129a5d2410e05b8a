/* What CUDA needs of the host, tried one by one after it has failed to start. Each function describes what is
 * lacking and returns its fact, or returns 0. */
#include "worker/host/host.h"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#define LACKS(fact, ...) (TEXT_ADD(record->detail, "; " __VA_ARGS__), (uint64_t)(fact))

/* A sandbox answers before the kernel looks at the arguments, so invalid ones do no harm and still tell. An
 * emulator refuses a request of ioctl's that it does not know, so that one is real. */
static uint64_t try_system_calls(struct record *record)
{
    static const struct {
        long number;
        const char *name;
    } calls[] = {{SYS_ioctl, "ioctl"},       {SYS_memfd_create, "memfd_create"},
                 {SYS_eventfd2, "eventfd2"}, {SYS_pipe2, "pipe2"},
                 {SYS_socket, "socket"},     {SYS_bind, "bind"},
                 {SYS_connect, "connect"}};
    FOR_EACH (call, &calls[0], COUNT_OF(calls)) {
        if (syscall(call->number, -1L, (long)FIONREAD, -1L) < 0 &&
            (errno == EPERM || errno == EACCES || errno == ENOSYS))
            return LACKS(FACT_REFUSED_CALL, "the system call %s is refused", call->name);
    }
    return 0;
}

/* The lines of /proc/devices are "MAJOR NAME". */
static int64_t major_of(const char *devices, const char *name)
{
    const char *at = strstr(devices, TEXT_OF(" %s\n", name));
    while (at != NULL && at > devices && at[-1] != '\n')
        at--;
    return at != NULL ? strtol(at, NULL, 10) : UNKNOWN;
}

static uint64_t try_numbers(struct record *record, const char *path, const char *devices)
{
    enum { GPU_MAJOR = 195, CONTROL_MINOR = 255 };
    const char *name = basename(path);
    const bool uvm = strcmp(name, "nvidia-uvm") == 0;
    const int64_t wanted = uvm ? major_of(devices, name) : GPU_MAJOR;
    const int64_t minor = uvm                              ? 0
                          : strcmp(name, "nvidiactl") == 0 ? CONTROL_MINOR
                                                           : host_parse_number(name + strlen("nvidia"));
    struct stat file;
    if (minor < 0 || wanted < 0 || stat(path, &file) != 0)
        return 0;
    if (S_ISDIR(file.st_mode)) /* as Docker makes of a file that the host lacked */
        return LACKS(FACT_STALE_FILE, "/dev/%s is a folder", name);
    if (S_ISCHR(file.st_mode) && (major(file.st_rdev) != wanted || minor(file.st_rdev) != minor))
        return LACKS(FACT_STALE_FILE, "/dev/%s has the major and minor numbers %u:%u, and the module %d:%d",
                     name, major(file.st_rdev), minor(file.st_rdev), (int)wanted, (int)minor);
    return 0;
}

static uint64_t try_modules_and_files(struct record *record)
{
    const struct survey *host = host_facts();
    char devices[4096];
    const bool listed = HOST_READ(devices, "/proc/devices");
    if (host->driver[0] == '\0')
        return host->listed_count > 0 && !(host->facts & FACT_WSL)
                   ? LACKS(FACT_NO_MODULE, "no nvidia module is loaded in this kernel")
                   : 0;
    if (!host_has_device("nvidiactl"))
        return LACKS(FACT_NO_CONTROL_FILE, "/dev/nvidiactl is absent, as in a container without GPUs");
    if (record->reason != REASON_NO_GPU && !host_has_device("nvidia-uvm"))
        return LACKS(FACT_NO_UVM, "/dev/nvidia-uvm is absent");
    if (listed && major_of(devices, "nvidiactl") + major_of(devices, "nvidia-frontend") > 0 &&
        major_of(devices, "nvidia-uvm") < 0)
        return LACKS(FACT_NO_UVM, "the nvidia-uvm module is not loaded");
    uint64_t fact = 0;
    bool has_gpu_file = false;
    SCOPED_GLOB files = host_find_files("/dev/nvidia*");
    for (size_t i = 0; i < files.gl_pathc && fact == 0; i++) {
        fact = try_numbers(record, files.gl_pathv[i], devices);
        has_gpu_file |= host_parse_number(basename(files.gl_pathv[i]) + strlen("nvidia")) >= 0;
    }
    if (fact == 0 && !has_gpu_file && record->reason == REASON_NO_GPU && host->listed_count > 0)
        return LACKS(FACT_NO_GPU_FILE, "no GPU has its file, such as /dev/nvidia0");
    return fact;
}

/* Without its daemon's socket a client goes to the GPU itself, which the server holds in exclusive mode. */
static uint64_t try_mps(struct record *record, uint32_t holder_pid)
{
    const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
    char holder[32];
    HOST_READ(holder, "/proc/%u/comm", holder_pid);
    const char *path = TEXT_OF("%s/control", folder != NULL ? folder : "/tmp/nvidia-mps");
    if ((folder != NULL || text_starts_with(holder, "nvidia-cuda-mps")) && access(path, W_OK) != 0)
        return LACKS(FACT_NO_MPS_SERVER, "the MPS daemon cannot be reached at %s: %s", path, strerror(errno));
    return 0;
}

void host_find_lack(struct record *record, uint32_t holder_pid)
{
    enum { MPS_ERRORS = 805, LAST_MPS_ERROR = 811 };
    uint64_t fact = 0;
    if (record->reason == REASON_DRIVER_ERROR || record->reason == REASON_NO_GPU ||
        record->reason == REASON_CUDA_ERROR) {
        fact = record->reason != REASON_NO_GPU ? try_system_calls(record) : 0;
        fact = fact != 0 ? fact : try_modules_and_files(record);
    }
    if (fact == 0 && (record->reason == REASON_GPU_OCCUPIED ||
                      (record->code >= MPS_ERRORS && record->code <= LAST_MPS_ERROR)))
        fact = try_mps(record, holder_pid);
    record->facts |= fact;
}
