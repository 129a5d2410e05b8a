/* A file that the operator asked for, written whole or not at all. A file system can block for ever, so
 * each access is made by a child that can be left behind. */
#pragma once

#include "common/buffer.h"

#include <sys/types.h>

struct store {
    const char *option;
    const char *path; /* NULL if none was asked for */
    pid_t pid;        /* while an access is under way */
    int error;        /* of the last one, as errno */
};

/* Runs `access` on the path in such a child. It returns an errno. */
void store_start(struct store *store, int (*access)(const char *path, const struct buffer *content),
                 const struct buffer *content);

/* Starts to find out whether the file could be written, and changes nothing. */
void store_probe(struct store *store);

void store_write(struct store *store, const struct buffer *content);

/* Reaps the child if it has ended. True if no access is under way. */
bool store_is_done(struct store *store);

/* What went wrong, including that the access has not ended; or NULL. */
const char *store_trouble(struct store *store);
