/* Finds the program that the guarded command starts, and asks a Python interpreter for its packages. */
#pragma once

#include "worker/task/task.h"

#include <limits.h>

enum { FOLDER_LIMIT = 256 };

struct command {
    char program[PATH_MAX]; /* the real path of a dynamically linked program */
    bool is_python;
    const char *folders[FOLDER_LIMIT]; /* of pip's NVIDIA libraries, then of PyTorch's; NULL ends the list */
};

/* Returns NULL, or why the command cannot be followed. Only a Python interpreter is ever run. */
const char *command_follow(struct task *task, struct command *command);
