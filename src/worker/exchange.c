#include "worker/exchange.h"

struct exchange exchange_open(struct task *task, uint64_t bytes)
{
    return (struct exchange){gpu_allocate(task, bytes), gpu_allocate(task, bytes), .bytes = bytes};
}

/* A float is at most 31 * 4 + 31, so sums stay below 2^24, and exact, for 100,000 ranks. */
static struct pattern contribution(const struct task *task, const struct exchange *exchange, uint32_t rank)
{
    struct pattern pattern = verify_new_pattern(task, exchange->round);
    const uint64_t mark = scramble(pattern.seed + rank);
    pattern.floats = exchange->payload == PAYLOAD_FLOATS;
    pattern.scale = pattern.floats ? (mark & 3) + 1 : mark | 1;
    pattern.offset = pattern.floats ? mark >> 59 : scramble(mark);
    return pattern;
}

void exchange_prepare(struct task *task, struct exchange *exchange, enum payload payload)
{
    exchange->round++;
    exchange->payload = payload;
    verify_fill(task, (struct span){exchange->send, exchange->bytes, 0},
                contribution(task, exchange, task->step->group.rank));
    /* A float's lowest bits could be rounded away in the sum, so the drill corrupts the integers. */
    if (payload == PAYLOAD_WORDS)
        gpu_drill_flip(task, exchange->send, exchange->bytes);
    gpu_poison(task, exchange->receive, exchange->bytes);
}

void exchange_allreduce(struct task *task, const struct exchange *exchange)
{
    const bool floats = exchange->payload == PAYLOAD_FLOATS;
    (void)COLLECTIVE(task, AllReduce, gpu_pointer(exchange->send), gpu_pointer(exchange->receive),
                     exchange->bytes / (floats ? sizeof(float) : sizeof(uint64_t)),
                     floats ? ncclFloat32 : ncclUint64, ncclSum);
}

static void judge(struct task *task, const char *what)
{
    struct tally tally;
    if (verify_found_wrong(task, &tally) && !record_failed(task->record)) {
        verify_report_words(task, what, &tally);
        task->record->flags |= RECORD_COLLECTIVE;
    }
}

void exchange_verify_sum(struct task *task, const struct exchange *exchange)
{
    struct pattern sum = contribution(task, exchange, 0);
    for (uint32_t rank = 1; rank < task->step->group.size; rank++) {
        const struct pattern part = contribution(task, exchange, rank);
        sum.scale += part.scale;
        sum.offset += part.offset;
    }
    verify_compare(task, (struct span){exchange->receive, exchange->bytes, 0}, sum);
    judge(task, "all-reduce");
}
