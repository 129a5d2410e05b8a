/* The memory limits of this process's cgroup and those above it. Reading them never blocks. */
#pragma once

#include <stdint.h>

struct cgroup {
    int64_t limit_mib; /* the one that leaves the least room; negative if none is known */
    int64_t used_mib;  /* under it, and not reclaimable */
    int64_t oom_kills;
};

struct cgroup cgroup_read(void);
