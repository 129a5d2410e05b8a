/* --cluster: what job launchers tell their processes. */
#pragma once

#include "supervisor/options.h"

/* Fills in those of --nodes, --node-rank, --master and --job that were not given. */
bool launcher_fill(struct options *options);

/* The first host of a list that may be compressed as Slurm does: gpu[01-04,07],x3 gives gpu01. */
void launcher_first_host(const char *list, char host[static NAME_BYTES]);
