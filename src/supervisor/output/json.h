/* Writes compact JSON. A NULL key is for an element of an array, or for the outermost value. */
#pragma once

#include "common/buffer.h"

/* `bracket` is one of {}[]. */
void json_open(struct buffer *out, const char *key, char bracket);
void json_close(struct buffer *out, char bracket);

/* Any bytes give valid UTF-8 without control characters, cut to `limit` bytes between the quotes. */
void json_cut_string(struct buffer *out, const char *key, const char *text, size_t limit);
void json_string(struct buffer *out, const char *key, const char *text);

void json_integer(struct buffer *out, const char *key, int64_t value);
void json_unsigned(struct buffer *out, const char *key, uint64_t value);

/* Adds `true`, or nothing. */
void json_flag(struct buffer *out, const char *key, bool is_set);

/* A finite measurement, to five significant digits. A negative one stands for none, and is left out. */
void json_figure(struct buffer *out, const char *key, double value);
