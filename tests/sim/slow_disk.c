/* Takes the place of the C library's fsync, so that a test can have a file system that is slow. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd)
{
    const char *delay_ms = getenv("SIM_FSYNC_MS");
    if (delay_ms != NULL)
        usleep((useconds_t)strtoul(delay_ms, NULL, 10) * 1000);
    return (int)syscall(SYS_fsync, fd);
}
