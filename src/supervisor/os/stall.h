/* Measures for how long a worker has made no progress, leaving out the time that is not its fault. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* What the worker and the kernel show at one moment. Without /proc, only the first two. */
struct stall_sample {
    int64_t at_ms;
    uint64_t mark; /* of where the worker is */
    uint64_t major_faults;
    uint64_t minor_faults;
    uint64_t queued_ms; /* spent ready to run, waiting for a CPU */
    bool stopped;       /* by a signal or a debugger */
};

struct stall {
    struct stall_sample last;
    int64_t stalled_ms;
    int64_t paging_ms; /* the waits that ended with a page from the disk, over all steps */
};

enum { STALL_PERIOD_MS = 25 };

struct stall_sample stall_sample_of(pid_t pid, uint64_t mark);
void stall_update(struct stall *stall, struct stall_sample now);
