#include "supervisor/run.h"

#include "cluster/lead.h"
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

static struct store store_for(const char *option, const char *path)
{
    return (struct store){.option = option, .path = path[0] != '\0' ? path : NULL};
}

/* For killing and reaping. A command cannot start until that is done, so it is given more. */
static int64_t reserve_ms(const struct options *options)
{
    const int64_t least_ms = options->command != NULL ? MIN(options->base_ms / 2, 500) : 0;
    return CLAMP(options->base_ms / 10, least_ms, 10000);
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
    run->stores[STORE_REPORT] = store_for("--report", run->options.report);
    run->stores[STORE_PROMETHEUS] = store_for("--prometheus", run->options.prometheus);
    run->stores[STORE_HOSTS] = store_for("--healthy-out", run->options.healthy_out);
    run->command.path = run->options.command != NULL ? run->options.command[0] : NULL;
    run->node.number = run->options.nodes > 1 ? run->options.node_rank : 0;
    run->deadline_ms = run->started_ms + run->options.budget_ms;
    run->work_deadline_ms = run->deadline_ms - reserve_ms(&run->options);
}

void run_wait(struct run *run, int64_t until_ms)
{
    struct pollfd fds[3 + WORKER_COUNT] = {{run->signal_fd, POLLIN, 0}};
    nfds_t count = 1;
    for (const struct worker *worker = run->workers; worker < run->workers + WORKER_COUNT; worker++) {
        if (worker->pid != 0 && !worker->link.broken)
            fds[count++] = (struct pollfd){worker->link.fd, POLLIN, 0};
    }
    const struct member *member = &run->member;
    if (member->state == MEMBER_DIALING && member->dial.state == DIAL_CONNECTING)
        fds[count++] = (struct pollfd){member->dial.fd, POLLOUT, 0};
    else if (member->state != MEMBER_ALONE && !member->link.broken)
        fds[count++] =
            (struct pollfd){member->link.fd, member->link.out.size > 0 ? POLLIN | POLLOUT : POLLIN, 0};
    if (run->lead != NULL)
        fds[count++] = (struct pollfd){run->lead->events, POLLIN, 0};
    poll(fds, count, (int)CLAMP(until_ms - clock_ms(), 0, WATCH_PERIOD_MS));
    const int signal_number = process_take_signals(run->signal_fd);
    if (run->stop_signal == 0)
        run->stop_signal = signal_number;
    for (uint32_t rank = 0; rank < WORKER_COUNT; rank++) {
        rows_relay_log(run, rank);
        worker_serve(&run->workers[rank]);
    }
    if (run->lead != NULL)
        lead_serve(run);
    burn_serve(run);
    member_serve(run);
}

void run_await_store(struct run *run, struct store *store, int64_t until_ms)
{
    while (!store_is_done(store) && clock_ms() < until_ms)
        run_wait(run, until_ms);
}

void run_cut(struct run *run, enum check check, const char *call)
{
    if (run->cut_short)
        return;
    run->cut_short = true;
    run->cut_check = check;
    TEXT_SET(run->cut_call, "%s", call);
}

int64_t run_left_ms(const struct run *run)
{
    return run->work_deadline_ms - clock_ms();
}

bool run_must_stop(const struct run *run)
{
    return run->stop_signal != 0 || run_left_ms(run) <= 0;
}
