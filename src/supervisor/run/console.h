/* The rows that people read on stderr. A row that stderr does not take in time is dropped. */
#pragma once

#include "supervisor/judge/verdict.h"

/* Prints one row, even with -q. Control characters in it are replaced. */
PRINTF_LIKE(2, 3) void console_print(const struct run *run, const char *format, ...);

/* At a round's first trial: prints the rows of earlier checks, and on a terminal what runs now. */
void console_round(const struct run *run, const struct trial *trial);

/* Prints the rows of the checks before `end` that have none yet. */
void console_checks(const struct run *run, enum check end);

/* Prints the burn's progress now and then. On a terminal the rows are redrawn in place. */
void console_burn(const struct run *run, int64_t done_ms);

/* Prints a finding at once, since the line may be hours away. The verdict's rows do not repeat it. */
void console_burn_finding(const struct run *run, uint32_t rank, struct finding finding, bool fatal);

/* Prints a step's record, with -v. */
void console_step(const struct run *run, const struct entry *entry);

void console_conclude(const struct run *run, const struct verdict *verdict);
