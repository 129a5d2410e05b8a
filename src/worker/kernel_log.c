#include "worker/kernel_log.h"

#include "common/host_text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

enum {
    RECORD_BYTES = 8192, /* the kernel refuses a buffer that its next record does not fit */
    LOG_LIMIT_BYTES =
        64 << 20, /* twice the largest that a kernel can be built with; a flood must not keep us */
};

static struct {
    bool tried;
    int fd;
    int64_t fatal;
    int64_t contained;
    struct logged_xid last;
} kernel;

static void take_record(const char *record, const char *pci)
{
    struct logged_xid found;
    if (!host_parse_xid(record, &found) || !text_starts_with(pci, found.pci))
        return;
    kernel.contained += found.xid == XID_CONTAINED;
    if (xid_meaning(found.xid) != NULL) {
        kernel.fatal++;
        kernel.last = found;
    }
}

/* The device gives a record at a time. Lines that go on with one begin with a space, and match nothing. */
static bool read_records(const char *pci)
{
    char text[2 * RECORD_BYTES];
    size_t kept = 0;
    for (ssize_t total = 0, got; total<LOG_LIMIT_BYTES; total += got> 0 ? got : RECORD_BYTES) {
        got = read(kernel.fd, text + kept, sizeof text - kept);
        if (got < 0 && errno == EPIPE) /* the oldest records have been overwritten */
            continue;
        if (got <= 0)
            return got == 0 || errno == EAGAIN;
        char *line = text;
        char *const end = text + kept + got;
        for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line))) != NULL;
             line = newline + 1) {
            *newline = '\0';
            take_record(line, pci);
        }
        kept = (size_t)(end - line);
        if (kept > RECORD_BYTES)
            return false;
        memmove(text, line, kept);
    }
    return false;
}

void kernel_log_read(const char *pci, struct readings *readings)
{
    if (!kernel.tried) {
        char path[PATH_MAX];
        TEXT_SET(path, "%s/dev/kmsg", host_root());
        kernel.fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        kernel.tried = true;
    }
    if (kernel.fd < 0 || !read_records(pci))
        return;
    readings->values[READING_LOGGED_XIDS] = kernel.fatal;
    readings->values[READING_CONTAINED_XIDS] = kernel.contained;
    if (kernel.fatal > 0) {
        readings->values[READING_LAST_XID] = kernel.last.xid;
        readings->values[READING_LAST_XID_RECORD] = kernel.last.record;
    }
}
