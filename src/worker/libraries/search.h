/* Finds the libraries that --libs means. It loads none of them into the worker. */
#pragma once

#include "worker/libraries/library.h"

struct search {
    struct library found[LIBRARY_COUNT];
    struct library hidden[LIBRARY_COUNT]; /* the newest copy that a setting has put behind the found one */
    char program[PATH_MAX];               /* the program that links to the libraries, or "" */
    char *settings[2];                    /* that program's LD_LIBRARY_PATH=... and LD_PRELOAD=... */
};

/* Returns false, with a warning or a failure in the record, if no library was found. */
bool search_libraries(struct task *task, struct search *search);
