/* Data for collectives. It differs by rank, position and round, and its sums are exact in any order. */
#pragma once

#include "worker/comm.h"
#include "worker/verify.h"

/* Integers prove every bit. Floats are what jobs send, and the only type that takes NCCL's fastest paths. */
enum payload { PAYLOAD_WORDS, PAYLOAD_FLOATS };

struct exchange {
    CUdeviceptr send;
    CUdeviceptr receive;
    uint64_t bytes;
    enum payload payload;
    uint32_t round;
};

/* Allocates both buffers. Every rank must give the same size. */
struct exchange exchange_open(struct task *task, uint64_t bytes);

/* Starts a new round: writes this rank's contribution and poisons the receiving buffer. */
void exchange_prepare(struct task *task, struct exchange *exchange, enum payload payload);

void exchange_allreduce(struct task *task, const struct exchange *exchange);

/* Holds the receiving buffer to the sum of all contributions. */
void exchange_verify_sum(struct task *task, const struct exchange *exchange);
