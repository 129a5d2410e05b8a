/* Lists of files and folders that exist, in the order in which they were added. */
#pragma once

#include "common/text.h"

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

/* Cuts off the last part. */
void paths_go_up(char *path);
