/* One function per row of the table of checks. A check that records no failure has passed, so each must
 * verify what it did. */
#pragma once

#include "worker/task.h"

/* Weak, because a slim file leaves out those that need cuBLASLt. */
#define X(id, name, ...) __attribute__((weak)) void check_##name(struct task *task);
CHECKS(X)
#undef X
