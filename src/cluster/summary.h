#pragma once

#include "cluster/lead.h"

/* Judges the checks across nodes, and sends every node its findings and its conclusion. */
void summary_send(struct run *run);
