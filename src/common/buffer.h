/* A growing run of bytes. After a failed allocation it keeps what it had, and `failed` stays set. */
#pragma once

#include "common/text.h"

struct buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool fixed; /* the caller's storage, which cannot grow */
    bool failed;
};

void buffer_add(struct buffer *buffer, const void *bytes, size_t size);

/* Adds up to a KiB of text, without a terminator. */
PRINTF_LIKE(2, 3) void buffer_print(struct buffer *buffer, const char *format, ...);

/* Frees the buffer if that empties it, so that thousands of idle links hold no memory. */
void buffer_drop_front(struct buffer *buffer, size_t size);
void buffer_free(struct buffer *buffer);
#define SCOPED_BUFFER __attribute__((cleanup(buffer_free))) struct buffer /* freed where its block ends */

/* The string after `text` in a buffer of terminated strings, or the first after NULL. NULL at the end. */
const char *buffer_next_text(const struct buffer *texts, const char *text);
