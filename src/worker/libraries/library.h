/* One of the image's libraries. Its symbols stay apart from the worker's own copies of them: the worker
 * exports none, and the library is loaded locally and called only through its handle. */
#pragma once

#include "worker/libraries/binary.h"
#include "worker/task/task.h"

#include <limits.h>

/* In the order of loading: cuBLAS needs cuBLASLt, and must get the copy that was found. */
enum library_kind { LIBRARY_CUDART, LIBRARY_CUBLASLT, LIBRARY_CUBLAS, LIBRARY_NCCL, LIBRARY_COUNT };

struct library {
    char path[PATH_MAX];      /* as it was found, or "" */
    char real_path[PATH_MAX]; /* without links */
    void *handle;
    enum library_kind kind;
    uint32_t version; /* major * 10000 + minor * 100 + patch, or 0 if it does not say */
    struct binary binary;
};

extern const char *const library_names[LIBRARY_COUNT]; /* "nccl" for libnccl.so.2 */

/* Tells the library from the name of its file. Returns LIBRARY_COUNT for any other file. */
enum library_kind library_kind_of(const char *path);

void library_set_path(struct library *library, enum library_kind kind, const char *path);

/* Loads the library and asks for its version. */
bool library_load(struct task *task, struct library *library);

void library_version_text(const struct library *library, char text[static 24]);

/* Names the next call, for the supervisor to report if it hangs. False if the task has stopped. */
bool library_enter(struct task *task, const struct library *library, const char *call);

/* Stops the task with the library's path and version before the text. Always returns false. */
PRINTF_LIKE(4, 5)
bool library_stop(struct task *task, const struct library *library, enum reason reason, const char *format,
                  ...);

struct search {
    struct library found[LIBRARY_COUNT];
    struct library hidden[LIBRARY_COUNT]; /* the newest copy that a setting has put behind the found one */
    char program[PATH_MAX];               /* the program that links to the libraries, or "" */
    char *settings[2];                    /* that program's LD_LIBRARY_PATH=... and LD_PRELOAD=... */
};

/* Finds the libraries that --libs means, and loads none of them into the worker. Returns false, with a
 * warning or a failure in the record, if no library was found. */
bool search_libraries(struct task *task, struct search *search);

/* Runs verified work through a loaded library, on the open GPU. cuBLAS exercises cuBLASLt. */
void exercise_library(struct task *task, const struct library *library);
