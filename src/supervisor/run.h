/* The whole state of one run, and the one place where it waits. */
#pragma once

#include "cluster/member.h"
#include "supervisor/burn.h"
#include "supervisor/node.h"
#include "supervisor/scope.h"
#include "supervisor/store.h"

/* How often the rest may start again without the units that were blamed. A long burn on many nodes meets
 * more. */
enum { BATTERY_SCOPE_LIMIT = 4, SCOPE_LIMIT = 64 };

struct series {
    struct scope scopes[SCOPE_LIMIT];
    uint32_t count;
    struct scope rest; /* at the end, the units that have passed */
};

/* The worker after those of the ranks only looks names up. */
enum { RESOLVER = RANK_LIMIT, WORKER_COUNT };

enum { STORE_REPORT, STORE_PROMETHEUS, STORE_HOSTS, STORE_COUNT };

struct run {
    struct options options;
    int64_t started_ms;
    int64_t work_deadline_ms; /* early enough to kill and reap the workers */
    int64_t deadline_ms;
    int signal_fd;
    int stop_signal;
    bool cut_short;       /* by the budget or a signal */
    enum check cut_check; /* what was under way then, or CHECK_NONE */
    char cut_call[CALL_BYTES];
    bool cut_is_told; /* by a finding that node 0 gives all nodes */
    struct node node;
    struct series local_groups;
    struct burn burn;
    struct series burn_groups; /* on a node that burns alone */
    struct worker workers[WORKER_COUNT];
    struct member member;
    struct lead *lead; /* on node 0 of several */
    struct store stores[STORE_COUNT];
    struct store command;  /* the search for it */
    int64_t waited_ms;     /* before the try that counts */
    enum check rows_shown; /* the checks before this one have their rows */
};

/* Starts the clock and takes charge of the process. Failures become notes. */
void run_begin(struct run *run, char *const *arguments);

/* Sleeps until something happens, for a short while at most, and serves whatever did. */
void run_wait(struct run *run, int64_t until_ms);

/* Waits for a file access to end, but not past `until_ms`. */
void run_await_store(struct run *run, struct store *store, int64_t until_ms);

/* Keeps the first cut. */
void run_cut(struct run *run, enum check check, const char *call);

int64_t run_left_ms(const struct run *run);
bool run_must_stop(const struct run *run);
