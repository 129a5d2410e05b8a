/* Turns this static process into the dynamically linked worker that is stored in its own file.
 *
 * libcuda.so.1 exists only as a glibc shared object, and a static process crashes when it loads it. So we do
 * what the kernel does for a dynamic program: map it, map the host's loader, and jump to that. */
#pragma once

#include "common/protocol.h"

/* `argv` must be main's own. Returns only on failure, with the cause in the record. */
void loader_enter_worker(char **argv, struct record *failure);
