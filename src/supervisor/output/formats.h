/* All that selftest prints or writes. The files have one function for each row of OUTPUTS. */
#pragma once

#include "supervisor/judge/verdict.h"

typedef void output_renderer(const struct run *run, const struct verdict *verdict, struct buffer *out);

#define X(name, ...) output_renderer name##_render;
OUTPUTS(X)
#undef X

/* Answers --help, --list or --version. Adds nothing if none was given. */
void help_render(const struct options *options, struct buffer *out);

/* The line on stdout, with its newline. A pipe takes this much in one piece. */
enum { LINE_BYTES = 4096, FORMAT_VERSION = 1 };

/* Returns the length. Needs no memory of its own. */
size_t line_render(const struct run *run, const struct verdict *verdict, char line[static LINE_BYTES]);

/* All fields but the findings, with which the report begins too. `brief` empties checks and metrics. */
void line_add_summary(struct buffer *out, const struct run *run, const struct verdict *verdict, bool brief);

/* Whether only --tolerate keeps it from failing. */
bool line_is_tolerated(const struct options *options, const struct finding *finding);

/* The fields of a finding that the line has room for. */
void line_add_finding(struct buffer *out, const struct options *options, const struct finding *finding);

/* What people read on stderr. Each row is added with a terminator, and with its text as it came. */

/* Writes the rows of the checks from `first` up to `end`. */
void rows_checks(const struct run *run, const struct verdict *verdict, enum check first, enum check end,
                 struct buffer *out);

/* A table of the GPUs' states and main figures, if there are several. */
void rows_gpus(const struct run *run, const struct verdict *verdict, struct buffer *out);

/* The slowest nodes, the findings and the verdict. Findings in `told` are left out, and the rest join it. */
void rows_verdict(const struct run *run, const struct verdict *verdict, struct buffer *told,
                  struct buffer *out);

/* A row for each GPU: under a bar, or for a log each with the percentage. */
void rows_burn(const struct node *node, const struct burn *burn, int64_t done_ms, bool with_bar,
               struct buffer *out);

void rows_step(const struct entry *entry, int64_t elapsed_ms, struct buffer *out);
