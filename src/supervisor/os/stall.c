/* Measures for how long a worker has made no progress. */
#include "supervisor/os/worker_process.h"

#include "common/util.h"

#include <stdlib.h>

enum {
    LONGEST_GAP_MS = 250,   /* a longer one means that we were frozen or starved too */
    BUSY_MINOR_FAULTS = 32, /* this many between looks is work; a waiting loop makes a few at most */
};

static uint64_t nth_number(const char *text, uint32_t skipped)
{
    for (; skipped > 0 && text != NULL; skipped--)
        text = strchr(text + 1, ' ');
    return text != NULL ? strtoull(text, NULL, 10) : 0;
}

struct stall_sample stall_sample_of(pid_t pid, uint64_t mark)
{
    struct stall_sample seen = {.at_ms = clock_ms(), .mark = mark};
    char path[64];
    char text[512];
    /* The main thread makes every call, or waits for it. The helper threads of a hung library often stay
     * busy. */
    TEXT_SET(path, "/proc/%d/task/%d/stat", pid, pid);
    const char *name_end = text_read_file(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    if (name_end != NULL && name_end[1] == ' ') {
        seen.stopped = name_end[2] == 'T' || name_end[2] == 't';
        seen.minor_faults = nth_number(name_end + 1, 7);
    }
    /* But any thread that pages code in from a slow disk is getting somewhere. */
    TEXT_SET(path, "/proc/%d/stat", pid);
    name_end = text_read_file(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    if (name_end != NULL && name_end[1] == ' ')
        seen.major_faults = nth_number(name_end + 1, 9);
    TEXT_SET(path, "/proc/%d/schedstat", pid);
    if (text_read_file(path, text, sizeof text) && text[0] != '\0')
        seen.queued_ms = nth_number(text, 1) / 1000000;
    return seen;
}

void stall_update(struct stall *stall, struct stall_sample now)
{
    const struct stall_sample last = stall->last;
    stall->last = now;
    if (now.major_faults > last.major_faults)
        stall->paging_ms += stall->stalled_ms + MIN(now.at_ms - last.at_ms, LONGEST_GAP_MS);
    if (now.mark != last.mark || now.major_faults > last.major_faults ||
        now.minor_faults >= last.minor_faults + BUSY_MINOR_FAULTS) {
        stall->stalled_ms = 0;
        return;
    }
    /* The kernel books a wait for the CPU when it ends, so it can take back time counted at earlier looks. */
    const int64_t queued_ms = (int64_t)(now.queued_ms - MIN(last.queued_ms, now.queued_ms));
    stall->stalled_ms = MAX(stall->stalled_ms + MIN(now.at_ms - last.at_ms, LONGEST_GAP_MS) - queued_ms, 0);
}
