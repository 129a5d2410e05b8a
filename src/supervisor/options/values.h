/* Parsers for option values. They take what people type: any case, spaces around, '-' for '_'. */
#pragma once

#include "common/protocol.h"

enum { ITEM_BYTES = 256 };

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/* Copies the next item of a list separated by commas or white space. False at the end. */
bool value_next_item(const char **list, char item[static ITEM_BYTES]);

bool value_is_name(const char *text, const char *name);
bool value_is_among(const char *text, const char *names);
bool value_integer(const char *text, uint64_t least, uint64_t most, uint64_t *out);

/* From 1 ms to 30 days: 500ms, 30s, 1.5m, 1h30m, or bare seconds. */
bool value_duration(const char *text, int64_t *ms);

/* 0, with or without a unit. */
bool value_is_zero_time(const char *text);

/* Removes the white space around it, and a pair of quotes, which some readers of environment files leave. */
char *value_unquote(char *text);

/* The fewest characters to add, drop or change to turn one short name into the other. */
uint32_t value_distance(const char *a, const char *b);

/* HOST, HOST:PORT, a bare IPv6 address or [IPV6]:PORT. Leaves *port alone if there is none. */
bool value_endpoint(const char *text, char host[static NAME_BYTES], uint16_t *port);

/* A host's name as one word that a shell leaves alone: '?' would be a pattern, so odd bytes become '_'. */
void value_host_word(const char *host, char word[static HOST_BYTES]);

/* A GPU named by index, by device file, by PCI address, or by its UUID or the start of that. */
struct gpu_name {
    enum { GPU_BY_INDEX, GPU_BY_DEVICE, GPU_BY_ADDRESS, GPU_BY_UUID } kind;
    uint32_t index;
    char text[48];
};

bool value_gpu_name(const char *text, struct gpu_name *name);
bool value_names_gpu(const struct gpu_name *name, const struct gpu_info *gpu);
