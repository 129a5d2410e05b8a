/* Paths, and lists of those that exist in the order in which they were added. */
#pragma once

#include "common/text.h"

#include <limits.h>

enum { PATH_LIMIT = 256 };

struct paths {
    uint32_t count;
    const char *at[PATH_LIMIT]; /* they last as long as the worker */
};

/* Adds what `pattern` matches below the folder, in order of version. With "" it adds the folder itself. */
PRINTF_LIKE(3, 4) void paths_add(struct paths *paths, const char *folder, const char *pattern, ...);

/* Adds the folders of a variable such as PATH. */
void paths_add_variable(struct paths *paths, const char *name);

bool paths_is_file(const char *path);
bool paths_is_program(const char *path);
bool paths_is_python_script(const char *path); /* by its name */

/* Looks a word without a slash up in PATH, and gives "" if it is not there. */
void paths_find_program(const char *word, char program[static PATH_MAX]);

/* Whether the last part is one of the names, each of which stands between spaces. */
bool paths_is_among(const char *word, const char *names);

/* Changes to that folder, unless it is NULL. */
void paths_enter(const char *folder);

/* Cuts off the last part. */
void paths_go_up(char *path);
