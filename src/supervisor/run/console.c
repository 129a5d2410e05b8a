#include "supervisor/run/console.h"

#include "common/util.h"
#include "supervisor/os/process.h"
#include "supervisor/output/formats.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    ROW_BYTES = 1024,
    PASSING_ROW_BYTES = 80, /* one that wrapped could not be erased */
    REDRAW_MS = 500,
    LOG_PERIOD_MS = 300000,
    ROW_WAIT_MS = 20,
};

enum row_kind { ROW_LASTING, ROW_PASSING, ROW_PASSING_TOO };

static struct {
    bool stalled;          /* the last write did not get through, so the next does not wait */
    uint32_t passing_rows; /* the terminal's last ones, which are to be overwritten */
    enum check shown;      /* the checks before this one have their rows */
    int64_t burn_shown_ms;
    struct buffer told; /* the findings that have had their rows */
} output;

static bool is_terminal(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && terminal != NULL && strcmp(terminal, "dumb") != 0;
}

/* Colours the state that leads a row. The first of these that fits counts. */
static void add_coloured(char *out, size_t size, const char *row)
{
    enum { FAINT = 2, RED = 31, GREEN = 32, YELLOW = 33 };
    static const struct {
        const char *start;
        int32_t colour;
    } colours[] = {
        {"pass", GREEN},
        {"warn", YELLOW},
        {"fail", RED},
        {"not_run", YELLOW},
        {"skip", FAINT},
        {"selftest: pass", GREEN},
        {"selftest: warn", YELLOW},
        {"selftest: ", RED},
    };
    const char *refusal = getenv("NO_COLOR");
    const bool wanted = is_terminal() && (refusal == NULL || refusal[0] == '\0');
    for (uint32_t i = 0; i < COUNT_OF(colours) && wanted; i++) {
        if (text_starts_with(row, colours[i].start)) {
            const size_t length = strlen(colours[i].start) + strcspn(row + strlen(colours[i].start), " ");
            text_append(out, size, "\033[%dm%.*s\033[0m", colours[i].colour, (int)length, row);
            row += length;
            break;
        }
    }
    text_append(out, size, "%s", row);
}

static void write_row(const struct run *run, const char *row, enum row_kind kind)
{
    char printable[ROW_BYTES];
    char bytes[2 * ROW_BYTES] = "";
    text_printable(printable, kind == ROW_LASTING ? sizeof printable : PASSING_ROW_BYTES, row);
    for (uint32_t i = 0; i < output.passing_rows && kind != ROW_PASSING_TOO; i++)
        TEXT_ADD(bytes, "%s\033[K", i == 0 ? "\r" : "\033[A");
    TEXT_ADD(bytes, "%s", kind == ROW_PASSING_TOO ? "\n" : "");
    add_coloured(bytes, sizeof bytes, printable);
    TEXT_ADD(bytes, "%s", kind == ROW_LASTING ? "\n" : "");
    const int64_t now_ms = clock_ms();
    const int64_t until_ms = output.stalled ? now_ms : MIN(now_ms + ROW_WAIT_MS, run->deadline_ms);
    /* On a slow console each write may take a while without ever stalling. */
    if (now_ms < run->deadline_ms + ROW_WAIT_MS)
        output.stalled = !process_write(STDERR_FILENO, bytes, strlen(bytes), until_ms);
    output.passing_rows = kind == ROW_PASSING_TOO ? output.passing_rows + 1 : kind == ROW_PASSING;
}

void console_print(const struct run *run, const char *format, ...)
{
    char row[ROW_BYTES];
    TEXT_SET_FROM(row, format);
    write_row(run, row, ROW_LASTING);
}

static void write_rows(const struct run *run, struct buffer *rows, bool passing)
{
    for (size_t at = 0; at < rows->size; at += strlen(rows->data + at) + 1)
        write_row(run, rows->data + at, !passing ? ROW_LASTING : at == 0 ? ROW_PASSING : ROW_PASSING_TOO);
    buffer_free(rows);
}

void console_checks(const struct run *run, enum check end)
{
    struct verdict verdict;
    struct buffer rows = {0};
    if (run->options.quiet || end <= output.shown)
        return;
    verdict_reach(run, &verdict);
    rows_checks(run, &verdict, output.shown, end, &rows);
    output.shown = end;
    write_rows(run, &rows, false);
    verdict_free(&verdict);
}

void console_burn(const struct run *run, int64_t done_ms)
{
    struct buffer rows = {0};
    const int64_t since_ms = done_ms - output.burn_shown_ms;
    if (run->options.quiet || since_ms < REDRAW_MS ||
        (!is_terminal() && since_ms < MIN(run->options.burn_ms / 4, LOG_PERIOD_MS)))
        return;
    output.burn_shown_ms = done_ms;
    rows_burn(&run->node, &run->burn, done_ms, is_terminal(), &rows);
    write_rows(run, &rows, is_terminal());
}

void console_burn_finding(const struct run *run, uint32_t rank, struct finding finding, bool fatal)
{
    char name[48];
    if (run->options.quiet)
        return;
    node_name_rank(&run->node, rank, name, sizeof name);
    finding = finding_placed(finding, CHECK_BURN, node_gpu(&run->node, rank), name, run->options.seed);
    /* The detail begins with the GPU's name, unless the finding is the whole node's. */
    console_print(run, "%-8s %s%s: %s: %s", fatal ? "fail" : "warn", name, fatal ? " drops out" : "",
                  reasons[finding.reason].name,
                  finding.detail + (finding.gpu != NO_GPU ? strlen(name) + strlen(": ") : 0));
    if (!output.stalled)
        buffer_add(&output.told, &finding, sizeof finding);
}

void console_round(const struct run *run, const struct trial *trial)
{
    char row[64];
    /* A group check's row waits for the end, since a later retest can change it. */
    console_checks(run, MIN(trial->check, CHECK_NETWORK));
    TEXT_SET(row, "%-8s %s", "running", checks[trial->check].name);
    if (trial->purpose != PURPOSE_FIRST && trial->purpose != PURPOSE_SURVEY)
        TEXT_ADD(row, " (%s)", purposes[trial->purpose].name);
    if (!run->options.quiet && run->burn.state != BURN_UNDER_WAY && is_terminal())
        write_row(run, row, ROW_PASSING);
}

void console_step(const struct run *run, const struct entry *entry)
{
    struct buffer rows = {0};
    if (run->options.verbose)
        rows_step(entry, clock_ms() - run->started_ms, &rows);
    write_rows(run, &rows, false);
}

void console_conclude(const struct run *run, const struct verdict *verdict)
{
    struct buffer rows = {0};
    if (verdict->status == STATUS_USAGE) {
        console_print(run, "selftest: %s", verdict->headline.detail);
    } else if (!run->options.quiet) {
        rows_checks(run, verdict, output.shown, CHECK_COUNT, &rows);
        rows_gpus(run, verdict, &rows);
        rows_verdict(run, verdict, &output.told, &rows);
        write_rows(run, &rows, false);
    }
}
