/* Reads the headers of an ELF file, and of the GPU code in it. The file may hold anything. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* How well a file's GPU code suits a GPU, from worst to best. */
enum fit { FIT_NONE, FIT_PTX, FIT_UNKNOWN, FIT_NATIVE };

struct binary {
    const char *flaw; /* why the file is not a whole 64-bit ELF file, or NULL */
    bool uses_loader; /* the file is a dynamically linked program */
    enum fit fit;     /* FIT_UNKNOWN without GPU code, or with some that cannot be read */
    char others[96];  /* if none fits, the architectures in the file: "sm_80 compute_100" */
};

/* `architecture` is as in sm_90; with 0 the GPU code is not read. */
struct binary binary_read(const char *path, uint32_t architecture);
