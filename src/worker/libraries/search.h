/* Finds the libraries that --libs means. It loads none. */
#pragma once

#include "worker/libraries/library.h"
#include "worker/libraries/paths.h"

struct search {
    struct library found[LIBRARY_COUNT];
    struct paths hidden[LIBRARY_COUNT]; /* the copies that a setting has put the found one in front of */
    char program[PATH_MAX];             /* that links to them, itself or through a module; or "" */
    char *settings[2];                  /* the LD_LIBRARY_PATH=... and LD_PRELOAD=... under which it does */
};

void search_libraries(struct task *task, struct search *search);
