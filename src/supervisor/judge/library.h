/* The second opinion on cuBLASLt. */
#pragma once

#include "supervisor/judge/finding.h"

/* Appends what the failures of cuBLASLt alone mean. */
void library_add_findings(const struct node *node, struct buffer *findings);

/* Whether such a failure points at the rank's GPU. */
bool library_blames_gpu(const struct node *node, uint32_t rank);

/* Whether our kernels have taken over the rank's products, and so have timed some of its figures. */
bool library_was_replaced(const struct node *node, uint32_t rank);
