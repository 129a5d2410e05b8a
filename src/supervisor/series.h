/* Runs the group checks on a set of units, and again on the rest for as long as some are blamed. */
#pragma once

#include "supervisor/round.h"

/* Takes over `first`, which holds the units. */
void series_run(struct run *run, struct series *series, struct scope first, const struct ranks *ranks);

/* Keeps collectives going during the burn, among those that have passed in `before`. */
void series_burn(struct run *run, struct series *series, const struct series *before,
                 const struct ranks *ranks);

void series_free(struct series *series);
