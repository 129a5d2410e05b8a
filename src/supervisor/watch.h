/* Measures for how long a worker has made no progress, leaving out the time that is not its fault. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* What the worker and the kernel show at one moment. Without /proc, only the first two. */
struct sighting {
    int64_t at_ms;
    uint64_t mark; /* of where the worker is */
    uint64_t major_faults;
    uint64_t minor_faults;
    uint64_t queued_ms; /* spent ready to run, waiting for a CPU */
    bool stopped;       /* by a signal or a debugger */
};

struct watch {
    struct sighting last;
    int64_t stalled_ms;
};

enum { WATCH_PERIOD_MS = 25 };

struct sighting watch_look(pid_t pid, uint64_t mark);
void watch_update(struct watch *watch, struct sighting now);
