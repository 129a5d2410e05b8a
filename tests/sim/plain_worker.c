/* Replaces the loader in the sanitized build, whose worker is an ordinary program beside the supervisor. */
#include "loader/loader.h"

#include <libgen.h>
#include <limits.h>
#include <unistd.h>

void loader_enter_worker(char **argv, struct record *failure)
{
    char self[PATH_MAX] = "";
    char path[PATH_MAX];
    if (readlink("/proc/self/exe", self, sizeof self - 1) > 0) {
        TEXT_SET(path, "%s/worker", dirname(self));
        execv(path, argv);
    }
    record_fail(failure, REASON_INTERNAL_ERROR, "cannot execute the worker");
}
