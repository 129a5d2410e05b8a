#include "supervisor/run.h"

#include "common/util.h"
#include "supervisor/process.h"
#include "supervisor/rows.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

/* 32 bits, so that every JSON reader keeps it exact. getrandom could block early in a boot. */
static uint64_t random_seed(void)
{
    uint32_t seed;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the first eight of these bytes are the stack's canary. */
    memcpy(&seed, (const char *)getauxval(AT_RANDOM) + 12, sizeof seed);
    return seed ^ (uint32_t)clock_ms();
}

void run_begin(struct run *run, char *const *arguments)
{
    run->started_ms = clock_ms();
    run->node.options = &run->options;
    gethostname(run->node.host, sizeof run->node.host - 1);
    run->signal_fd = process_prepare();
    if (run->signal_fd < 0)
        node_note(&run->node, CHECK_NONE, REASON_INTERNAL_ERROR, "cannot take signals: %s", strerror(errno));
    if (!options_parse(&run->options, arguments, random_seed())) {
        node_note(&run->node, CHECK_NONE, REASON_BAD_USAGE, "%s", run->options.error);
        run->options.action = ACTION_TEST;
    }
    run->report.path = run->options.report;
    const int64_t budget_ms = run->options.budget_ms;
    run->deadline_ms = run->started_ms + budget_ms;
    run->work_deadline_ms = run->deadline_ms - MIN(budget_ms / 10, 10000);
}

void run_wait(struct run *run, int64_t until_ms)
{
    struct pollfd fds[1 + RANK_LIMIT] = {{run->signal_fd, POLLIN, 0}};
    nfds_t count = 1;
    for (const struct worker *worker = run->workers; worker < run->workers + RANK_LIMIT; worker++) {
        if (worker->pid != 0 && !worker->link.broken)
            fds[count++] = (struct pollfd){worker->link.fd, POLLIN, 0};
    }
    poll(fds, count, (int)CLAMP(until_ms - clock_ms(), 0, WATCH_PERIOD_MS));
    const int signal_number = process_take_signals(run->signal_fd);
    if (run->stop_signal == 0)
        run->stop_signal = signal_number;
    for (uint32_t rank = 0; rank < RANK_LIMIT; rank++) {
        rows_relay_log(run, rank);
        worker_serve(&run->workers[rank]);
    }
}

void run_await_store(struct run *run, struct store *store, int64_t until_ms)
{
    while (!store_is_done(store) && clock_ms() < until_ms)
        run_wait(run, until_ms);
}

int64_t run_left_ms(const struct run *run)
{
    return run->work_deadline_ms - clock_ms();
}

bool run_must_stop(const struct run *run)
{
    return run->stop_signal != 0 || run_left_ms(run) <= 0;
}
