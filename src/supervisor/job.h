#pragma once

#include "supervisor/ledger.h"
#include "supervisor/options.h"

/* A job with its seed, effort and time limits set. The caller adds the rank and the group. */
struct job job_new(const struct options *options, int64_t budget_ms, int64_t left_ms,
                   const struct trial *trial);

/* For a step that places no fault, and so need not leave time for more; and not less than twice the longest
 * that a sound step has taken, since a start that was slow before is no hang now. */
void job_extend_patience(struct job *job, int64_t budget_ms, bool placing_a_fault, uint32_t longest_step_ms);
