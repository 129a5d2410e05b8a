/* This node's workers, as the ranks of a round. */
#pragma once

#include "supervisor/round.h"

extern const struct ranks crew_ranks;

/* Enters in the ledger the workers that have died with no step to answer for it. */
void crew_note_deaths(struct run *run);

/* Kills every worker and waits for them, while the budget allows. Killing skips the libraries' slow
 * tear-down; the driver frees everything either way. */
void crew_dismiss(struct run *run);

bool crew_any_left(const struct run *run);
