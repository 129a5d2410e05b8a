#include "supervisor/run/console.h"

#include "supervisor/os/process.h"
#include "supervisor/output/formats.h"

enum {
    ROW_BYTES = 1024,
    PASSING_ROW_BYTES = 80, /* one that wrapped could not be erased */
    REDRAW_MS = 500,
    LOG_PERIOD_MS = 300000,
    ROW_WAIT_MS = 20,
};

enum { BAR_WIDTH = 40, COLUMN_WIDTH = 9, FINDING_ROW_LIMIT = 20 };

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

static void print_check(const struct run *run, const struct verdict *verdict, enum check check)
{
    const struct node *node = &run->node;
    const struct coverage *coverage = &verdict->checks[check];
    char text[ROW_BYTES] = "";
    if (coverage->state == STATE_SKIP)
        TEXT_SET(text, "%s", coverage->why_skipped);
    else if (check == CHECK_DRIVER && node->gpu_count > 0)
        TEXT_SET(text, "%u x %s, driver %s%s", node->gpu_count, node->gpus[0]->model, node->survey.driver,
                 node->gpus[0]->flags & GPU_PARTITIONED
                     ? "; shared by MPS, a preload or WSL, so speed is not judged"
                     : "");
    else if (check == CHECK_HEALTH && coverage->state == STATE_PASS && node->history.state == LOG_UNREADABLE)
        TEXT_SET(text, "the kernel log cannot be read, so earlier Xids are unknown");
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        if (metrics[metric].check == check && verdict->metrics[metric] >= 0)
            TEXT_ADD(text, "%s%s", text[0] != '\0' ? ", " : "",
                     FIGURE_TEXT(metric, verdict->metrics[metric]));
    }
    if (options_choose(node->options, check))
        console_print(run, "%-8s %-*s%s", state_names[coverage->state], text[0] != '\0' ? 17 : 0,
                      checks[check].name, text);
}

/* What runs again after the load is known only then, so its row comes with those of the group checks. */
static void print_checks(const struct run *run, const struct verdict *verdict, enum check end)
{
    for (enum check check = output.shown; check < end; check++) {
        for (enum check late = 0; late < check && check == CHECK_NETWORK; late++) {
            if (check_is(late, TRAIT_AGAIN))
                print_check(run, verdict, late);
        }
        if (!check_is(check, TRAIT_AGAIN))
            print_check(run, verdict, check);
    }
}

void console_checks(const struct run *run, enum check end)
{
    if (run->options.quiet || end <= output.shown)
        return;
    SCOPED_VERDICT verdict = verdict_reach(run);
    print_checks(run, &verdict, end);
    output.shown = end;
}

static void describe_burner(const struct node *node, const struct burner *burner, uint32_t rank,
                            char text[static ROW_BYTES])
{
    static const enum metric shown[] = {METRIC_BURN_RATE, METRIC_BURN_TEMPERATURE, METRIC_BURN_POWER,
                                        METRIC_BURN_CLOCK};
    text_format(text, ROW_BYTES, "%s%s", node->names[rank],
                burner->state == BURNER_OUT ? "  has failed and dropped out" : "");
    for (uint32_t i = 0; i < COUNT_OF(shown) && burner->state != BURNER_OUT; i++) {
        if (burn_mean(&burner->latest, shown[i]) >= 0)
            text_append(text, ROW_BYTES, "  %4.0f %s", burn_mean(&burner->latest, shown[i]),
                        metrics[shown[i]].unit);
    }
}

/* A row for each GPU: on a terminal under a bar, and in a log each with the percentage. */
void console_burn(const struct run *run, int64_t done_ms)
{
    const int64_t burn_ms = run->options.burn_ms;
    const int64_t since_ms = done_ms - output.burn_shown_ms;
    char row[ROW_BYTES] = "burning  [";
    if (run->options.quiet || since_ms < REDRAW_MS ||
        (!is_terminal() && since_ms < MIN(burn_ms / 4, LOG_PERIOD_MS)))
        return;
    output.burn_shown_ms = done_ms;
    for (int64_t i = 0; i < BAR_WIDTH; i++)
        TEXT_ADD(row, "%c", i < done_ms * BAR_WIDTH / burn_ms ? '#' : '.');
    TEXT_ADD(row, "] %.0f s left", (double)(burn_ms - done_ms) / 1e3);
    if (is_terminal())
        write_row(run, row, ROW_PASSING);
    for (uint32_t rank = 0; rank < run->node.rank_count; rank++) {
        describe_burner(&run->node, &run->burn.burners[rank], rank, row);
        if (is_terminal())
            write_row(run, row, ROW_PASSING_TOO);
        else
            console_print(run, "burning  %3.0f%%  %s", 100 * (double)done_ms / (double)burn_ms, row);
    }
}

void console_burn_finding(const struct run *run, uint32_t rank, struct finding finding, bool fatal)
{
    const char *name = run->node.names[rank];
    if (run->options.quiet)
        return;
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
    const struct record *record = &entry->record;
    char text[ROW_BYTES];
    if (!run->options.verbose)
        return;
    TEXT_SET(text, "%s", record->detail);
    FOR_EACH (measure, &record->measures[0], record->measure_count)
        TEXT_ADD(text, "%s%s", text[0] != '\0' ? ", " : "", FIGURE_TEXT(measure->metric, measure->value));
    console_print(run, "  [%.3f s, rank %d] %s %s in %u ms%s%s", (double)(clock_ms() - run->started_ms) / 1e3,
                  MAX(entry->assignment.rank, 0),
                  entry->assignment.flags & STEP_SURVEY ? "survey" : checks[entry->assignment.check].name,
                  reasons[record->reason].name, record->elapsed_ms, text[0] != '\0' ? ": " : "", text);
}

/* A column that no GPU has a figure for is left out. */
static const struct {
    enum metric metric;
    const char *heading;
} columns[] = {
    {METRIC_SM_TENSOR, "tensor"}, {METRIC_GEMM_BF16, "bf16"}, {METRIC_MEMORY_RATE, "memory"},
    {METRIC_PCIE_H2D, "to GPU"},  {METRIC_BURN_RATE, "burn"}, {METRIC_BURN_TEMPERATURE, "burn"},
};

static void print_gpu(const struct run *run, const struct verdict *verdict, uint32_t rank, int name_width)
{
    const struct rank_summary summary = verdict_summarize_rank(run, verdict, rank);
    uint8_t worst = STATE_PASS;
    char text[ROW_BYTES] = "";
    FOR_EACH (column, &columns[0], COUNT_OF(columns)) {
        const double value = summary.results.metrics[column->metric];
        if (value >= 0)
            TEXT_ADD(text, "%*.*f", COLUMN_WIDTH, value < 100, value);
        else if (verdict->metrics[column->metric] >= 0)
            TEXT_ADD(text, "%*s", COLUMN_WIDTH, "-");
    }
    for (enum check check = 0; check < CHECK_COUNT; check++) {
        const uint8_t state = summary.results.states[check];
        const bool found = state == STATE_FAIL || state == STATE_WARN;
        if (found && ANY_OF(finding, verdict->findings, verdict->finding_count + verdict->explained_count,
                            !finding->foreign && finding->check == check &&
                                finding->gpu == (int32_t)summary.gpu.index)) {
            TEXT_ADD(text, "  %s", checks[check].name);
            worst = MAX(worst, state);
        } else if (state >= STATE_NOT_RUN) { /* a failure of the whole group blames no GPU, and clears none */
            worst = MAX(worst, STATE_NOT_RUN);
        }
    }
    console_print(run, "%-8s %-*s  %s%s", state_names[worst], name_width, run->node.names[rank],
                  summary.gpu.pci, text);
}

/* A table of the GPUs' states and main figures, if there are several. */
static void print_gpus(const struct run *run, const struct verdict *verdict)
{
    const struct node *node = &run->node;
    char headings[ROW_BYTES] = "";
    char units[ROW_BYTES] = "";
    int name_width = 0;
    if (node->rank_count < 2)
        return;
    for (uint32_t rank = 0; rank < node->rank_count; rank++)
        name_width = MAX(name_width, (int)strlen(node->names[rank]));
    FOR_EACH (column, &columns[0], COUNT_OF(columns)) {
        if (verdict->metrics[column->metric] >= 0) {
            TEXT_ADD(headings, "%*s", COLUMN_WIDTH, column->heading);
            TEXT_ADD(units, "%*s", COLUMN_WIDTH, metrics[column->metric].unit);
        }
    }
    const int indent = name_width + (int)(strlen("not_run    ") + strlen(node_gpu(node, 0)->pci));
    console_print(run, "%s", "");
    if (headings[0] != '\0') {
        console_print(run, "%*s%s", indent, "", headings);
        console_print(run, "%*s%s", indent, "", units);
    }
    for (uint32_t rank = 0; rank < node->rank_count; rank++)
        print_gpu(run, verdict, rank, name_width);
    console_print(run, "%s", "");
}

static bool was_told(const struct finding *finding)
{
    return ANY_IN(struct finding, other, &output.told,
                  other->reason == finding->reason && other->foreign == finding->foreign &&
                      (!other->foreign || other->node == finding->node) &&
                      strcmp(other->detail, finding->detail) == 0);
}

/* The slowest nodes, the findings that have had no row yet, and the verdict. */
static void print_verdict(const struct run *run, const struct verdict *verdict)
{
    const struct conclusion *conclusion = &run->cluster.conclusion;
    uint32_t count = 0;
    for (uint32_t i = 0; i < conclusion->slowest_count; i++)
        console_print(run, "%-8s node %u (%s) at %.0f%% of the others", i == 0 ? "slowest" : "",
                      conclusion->slowest[i].node, conclusion->slowest[i].host,
                      100 * (double)conclusion->slowest[i].ratio);
    FOR_EACH (finding, verdict->findings, verdict->finding_count) {
        if (was_told(finding) || ++count > FINDING_ROW_LIMIT)
            continue;
        buffer_add(&output.told, finding, sizeof *finding);
        console_print(run, "%s %s%s%s%s", finding_fails(&run->options, finding) ? "failure" : "warning",
                      finding->foreign ? "on " : reasons[finding->reason].name, finding->foreign ? "" : ": ",
                      finding_described(*finding).detail,
                      line_is_tolerated(&run->options, finding) ? " (tolerated)" : "");
    }
    if (count > FINDING_ROW_LIMIT)
        console_print(run, "and %u more findings, which --report lists", count - FINDING_ROW_LIMIT);
    char remarks[96] = "";
    if (run->options.drill_count > 0)
        TEXT_ADD(remarks, ", as a drill");
    if (verdict->untolerated_exit >= 0 && verdict->untolerated_exit != verdict->exit_code)
        TEXT_ADD(remarks, "; without --tolerate it would exit %d", verdict->untolerated_exit);
    console_print(run, "selftest: %s in %.2f s%s%s%s", statuses[verdict->status].name,
                  (double)run->elapsed_ms / 1e3, remarks, verdict->status != STATUS_PASS ? "; remedy: " : "",
                  finding_remedy(&verdict->headline));
}

void console_conclude(const struct run *run, const struct verdict *verdict)
{
    if (verdict->status == STATUS_USAGE) {
        console_print(run, "selftest: %s", verdict->headline.detail);
    } else if (!run->options.quiet) {
        print_checks(run, verdict, CHECK_COUNT);
        print_gpus(run, verdict);
        print_verdict(run, verdict);
    }
}
