/* The command after `--`, which takes this process's place once the node has passed. */
#pragma once

#include "supervisor/run/loop.h"

/* Finds out whether the command could be run, searching as execvp does. */
file_access guard_find_command;

/* The reason for a command that failed to start with this errno. */
enum reason guard_reason(int error);

/* Leaves the line where Kubernetes shows why a container ended, if that file is there. */
void guard_log_failure(struct run *run, const char *line, size_t length);

/* Returns only if the command does not start, with the exit code. */
int guard_hand_over(struct run *run);
