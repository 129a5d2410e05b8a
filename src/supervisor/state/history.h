/* What is kept of the kernel's log. Its size is fixed, however long the log is. */
#pragma once

#include "supervisor/os/kernel_log.h"

enum { EVENT_LIMIT = 256 };

/* All lines of one signature about one device. Those of cause 0 are the driver's other lines. */
struct log_event {
    uint32_t cause;
    int32_t xid; /* these two are the last line's */
    int64_t record;
    int64_t count;
    bool recent; /* one was logged during this run */
    char pci[24];
    char words[96];   /* the start of the last line */
    char earlier[96]; /* and of a different line before it */
};

struct history {
    enum log_state state;
    bool was_read;       /* to its end, at least once */
    bool uncorrected[2]; /* the firmware's report that each reader is in tells of such an error */
    uint32_t count;
    struct log_event events[EVENT_LIMIT];
};
