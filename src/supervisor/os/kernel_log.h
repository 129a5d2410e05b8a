/* Reads the kernel's log, where that is allowed. It never blocks. */
#pragma once

#include "common/host_text.h"

/* Lines that are logged after this call are recent. */
void kernel_log_open(void);

enum log_state { LOG_UNREADABLE, LOG_BEHIND, LOG_READ };

/* Reads on for a few milliseconds. `take` gets every line, and a recent line again with `recent` set. */
typedef void log_taker(void *context, const struct log_line *line, bool recent);
enum log_state kernel_log_read(log_taker *take, void *context);
