/* Who takes part: node 0's answer to each hello, and the end of the wait for more. */
#pragma once

#include "cluster/lead.h"

/* Seats the stranger, whose link is then gone from it, or tells it why not. */
void roster_greet(struct run *run, struct stranger *stranger, const struct hello *hello);

/* Closes the roster once all have come and listed their GPUs. */
void roster_close_if_complete(struct run *run);

/* When a node's --join-timeout is over: starts without the rest if enough have come, else lets that node go.
 */
void roster_mind_deadlines(struct run *run);

/* Names the absent and any GPU that two nodes claim, and lets the nodes start their local checks. */
void roster_close(struct run *run);
