/* One function per row of the table of checks. A check that records no failure has passed, so each must
 * verify what it did. */
#pragma once

#include "worker/task.h"

#define X(id, name, ...) void check_##name(struct task *task);
CHECKS(X)
#undef X
