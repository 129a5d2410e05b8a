/* What a node tells node 0 about itself. */
#pragma once

#include "supervisor/run.h"

/* The stage that it has reached, with its ranks; and once it is ready, its findings. */
void testimony_tell_stage(struct run *run);

/* What it has found since then, and its ranks again. */
void testimony_tell_findings(struct run *run);

/* Reads the GPUs' health once more, if that check is chosen, and tells what that has found and which idle
 * workers have died. The budget sets its patience. */
void testimony_read_health(struct run *run, int64_t budget_ms);
