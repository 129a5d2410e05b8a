/* One cause makes one finding. */
#pragma once

#include "supervisor/findings.h"

/* Moves the findings that another one explains to the end, and returns how many are left before them. */
uint32_t causes_first(const struct options *options, struct finding *findings, uint32_t count);
