#include "supervisor/store.h"

#include "common/text.h"
#include "common/util.h"
#include "supervisor/process.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NOT_A_REGULAR_FILE = 255 };

static bool write_all(int fd, const struct buffer *content)
{
    for (size_t done = 0; done < content->size;) {
        const ssize_t written = write(fd, content->data + done, content->size - done);
        if (written < 0)
            return false;
        done += (size_t)written;
    }
    return fsync(fd) == 0 || errno == EINVAL;
}

/* Returns an errno. Without `content` it stops short of replacing the file. */
static int replace_file(const char *path, const struct buffer *content)
{
    char target[PATH_MAX];
    char draft[PATH_MAX + 32];
    struct stat old;
    const bool exists = stat(path, &old) == 0;
    if (!exists && errno != ENOENT)
        return errno;
    /* Renaming over a device such as /dev/null would destroy it. */
    if (exists && !S_ISREG(old.st_mode))
        return S_ISDIR(old.st_mode) ? EISDIR : NOT_A_REGULAR_FILE;
    if (exists && (access(path, W_OK) != 0 || realpath(path, target) == NULL))
        return errno;
    if (!exists)
        TEXT_SET(target, "%s", path);
    const char *name = basename(target);
    TEXT_SET(draft, "%.*s.selftest-%d-%x", (int)(name - target), target, getpid(), (uint32_t)clock_ms());
    const int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL, 0666);
    if (fd < 0)
        return errno;
    if (exists)
        fchmod(fd, old.st_mode & 0777);
    if (content != NULL && write_all(fd, content) && close(fd) == 0 && rename(draft, target) == 0)
        return 0;
    const int error = content != NULL ? errno : 0;
    unlink(draft);
    return error;
}

static void start(struct store *store, const struct buffer *content)
{
    if (store->path[0] == '\0' || !store_is_done(store))
        return;
    store->error = ENOMEM;
    if (content != NULL && content->failed)
        return;
    const pid_t pid = process_fork((const int[]){-1, -1, -1}, 3);
    if (pid == 0)
        _exit(replace_file(store->path, content));
    store->error = pid < 0 ? errno : 0;
    store->pid = MAX(pid, 0);
}

void store_probe(struct store *store)
{
    start(store, NULL);
}

void store_write(struct store *store, const struct buffer *content)
{
    start(store, content);
}

bool store_is_done(struct store *store)
{
    int status;
    if (store->pid != 0 && process_reap(store->pid, &status)) {
        store->error = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
        store->pid = 0;
    }
    return store->pid == 0;
}

const char *store_trouble(struct store *store)
{
    if (!store_is_done(store))
        return "the file system does not answer";
    if (store->error == 0)
        return NULL;
    return store->error == NOT_A_REGULAR_FILE ? "it is not a regular file" : strerror(store->error);
}
