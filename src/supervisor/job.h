#pragma once

#include "supervisor/ledger.h"
#include "supervisor/options.h"

/* A job with its seed, effort and time limits set. The caller adds the rank and the group. */
struct job job_new(const struct options *options, int64_t budget_ms, int64_t left_ms,
                   const struct trial *trial);
