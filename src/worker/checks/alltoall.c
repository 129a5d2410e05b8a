/* Every rank sends to the others directly, all at once.
 * Catches the links that rings and trees leave out. In a large group it misses the far ones. */
#include "worker/checks/checks.h"
#include "worker/workloads/exchange.h"

void check_alltoall(struct task *task)
{
    struct exchange exchange = exchange_open(task, task->step->group.message_bytes);
    exchange_shift_all(&exchange);
    exchange_record(task, exchange_measure(task, &exchange, &exchange_shifts, NULL), METRIC_ALLTOALL_RATE,
                    METRIC_ALLTOALL_LATENCY);
}
