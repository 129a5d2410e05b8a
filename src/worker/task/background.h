/* Work on a thread of its own, begun before the step that needs it. Its failure waits for that step. */
#pragma once

#include "worker/task/task.h"

#include <pthread.h>

struct background {
    struct task task; /* first, so that the work can find its job */
    void (*work)(struct task *task);
    pthread_t thread;
    struct step step;
    struct record record;
    struct progress progress;
    bool running;
};

/* Makes a crash on such a thread show its call in this page. */
void background_watch_crashes(struct progress *page);

/* Starts the work with a copy of the task and its step. False if no thread can be had. A task without a page
 * lends it the worker's own, and must then make no call until it has waited. */
bool background_start(struct background *job, const struct task *task, void (*work)(struct task *task));

/* Waits for its end, if it was started, and meanwhile shows its calls as the task's own. */
void background_wait(struct background *job, struct task *task);

/* Waits, and stops the task if the work has failed. False if the task has stopped. */
bool background_finish(struct background *job, struct task *task);
