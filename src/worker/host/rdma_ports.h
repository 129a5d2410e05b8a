/* Reads the RDMA ports from /sys/class/infiniband into a buffer of struct rdma_port. */
#pragma once

#include "worker/task/task.h"

/* Reads all but the counters. Adapters come first, then those of their SR-IOV functions that we were given.
 */
void rdma_read_ports(struct task *task, struct buffer *ports);

/* Reads the counters of the ports in use, the most telling first. Where firmware answers slowly, the rest
 * stay unknown. */
void rdma_read_counters(struct task *task, struct buffer *ports);
