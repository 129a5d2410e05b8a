#include "supervisor/files.h"

#include "common/util.h"
#include "supervisor/prometheus.h"
#include "supervisor/report.h"
#include "supervisor/rows.h"

#include <string.h>

enum { EARLY_FILE_WAIT_MS = 30 }; /* a write that fails at once still gets into the line */

/* Empty if no node is known to be healthy, so that an earlier run's list is not taken for this one's. */
static void render_hosts(const struct run *run, const struct verdict *verdict, struct buffer *out)
{
    char host[HOST_BYTES];
    value_host_word(run->node.host, host);
    if (run->member.concluded) {
        buffer_add(out, run->member.hosts.data, run->member.hosts.size);
    } else if (run->options.nodes == 1 && verdict->exit_code == 0) {
        buffer_add(out, host, strlen(host));
        buffer_add(out, "\n", 1);
    }
}

static void (*const renderers[STORE_COUNT])(const struct run *run, const struct verdict *verdict,
                                            struct buffer *out) = {
    [STORE_REPORT] = report_render,
    [STORE_PROMETHEUS] = prometheus_render,
    [STORE_HOSTS] = render_hosts,
};

enum file_state files_write(struct run *run, uint32_t file)
{
    struct store *store = &run->stores[file];
    if (store->path == NULL)
        return FILE_SETTLED;
    if (!store_is_done(store))
        return FILE_QUEUED;
    struct verdict verdict;
    struct buffer content = {0};
    verdict_reach(run, &verdict);
    renderers[file](run, &verdict, &content);
    store_write(store, &content);
    buffer_free(&content);
    verdict_free(&verdict);
    return FILE_WRITING;
}

/* A burn's interim report may just be slow. A probe from the start of the run is stuck. */
static bool is_worth_the_queue(const struct run *run, uint32_t file)
{
    const int64_t interim_ms = run->burn.interim_ms;
    return file == STORE_REPORT && interim_ms != 0 && clock_ms() - interim_ms < LATE_WAIT_MS;
}

void files_start(struct run *run, enum file_state states[static STORE_COUNT], int64_t last_ms)
{
    if (node_has_status(&run->node, STATUS_USAGE))
        return;
    for (uint32_t i = 0; i < STORE_COUNT; i++)
        states[i] = files_write(run, i);
    const int64_t until_ms = MIN(clock_ms() + EARLY_FILE_WAIT_MS, last_ms);
    for (uint32_t i = 0; i < STORE_COUNT; i++) {
        struct store *store = &run->stores[i];
        run_await_store(run, store, states[i] == FILE_WRITING ? until_ms : 0);
        if (states[i] == FILE_WRITING ? !store_is_done(store) : is_worth_the_queue(run, i))
            continue;
        const char *trouble = store_trouble(store);
        if (trouble != NULL)
            node_note(&run->node, CHECK_NONE, REASON_REPORT_FAILED, "cannot write '%.250s': %s", store->path,
                      trouble);
        if (trouble != NULL || states[i] == FILE_WRITING)
            states[i] = FILE_SETTLED;
    }
}

void files_finish(struct run *run, const enum file_state states[static STORE_COUNT], int64_t until_ms)
{
    for (uint32_t i = 0; i < STORE_COUNT; i++) {
        struct store *store = &run->stores[i];
        if (states[i] == FILE_SETTLED)
            continue;
        run_await_store(run, store, until_ms);
        if (states[i] == FILE_QUEUED && files_write(run, i) == FILE_WRITING)
            run_await_store(run, store, until_ms);
        if (store_trouble(store) != NULL)
            rows_print(run, "selftest: cannot write '%s': %s", store->path, store_trouble(store));
    }
}
