/* Child processes whose output the worker reads by lines. Start them before the driver makes threads. */
#pragma once

#include "worker/task/task.h"

#include <stdio.h>
#include <sys/types.h>

struct child {
    pid_t pid; /* 0 in the child itself, whose stdout and stderr are the pipe */
    FILE *output;
};

/* Forks a child that dies with the worker. If the fork fails, the task stops and there is no output. */
struct child child_start(struct task *task);

/* Has the dynamic loader list what it would map for `object`, as ldd does, without running it.
 * `settings` is a list of NAME=VALUE for the loader's environment, and ends in NULL. */
struct child child_start_loader(struct task *task, const char *object, char *const *settings);

/* Returns the next line, trimmed and valid until the next call, or NULL once the child has ended. */
char *child_line(struct child *child);
