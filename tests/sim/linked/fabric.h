/* What lies under the NCCL stand-in's operations. The data really travels, by way of rank 0. As on real
 * hardware, one rank's fault shows on all of them alike: the same wrong sum, stuck stream or low speed. */
#pragma once

#include "tests/sim/linked/star.h"
#include "tests/sim/sim.h"

struct member {
    int32_t node;
    int32_t gpu;
    ncclUniqueId door; /* for the one lower rank that it may be paired with */
    char proxy[40];    /* the name of a local socket that it holds until it closes the communicator */
};

struct ncclComm {
    struct star star;
    struct member *members;
    ncclResult_t trouble;
    bool connected;
    int proxy;
    struct star pairs[2]; /* the second is rank 0's with the odd rank */
};

/* What one rank brings to an operation, and then what all of them suffer. */
struct condition {
    double speed;
    bool corrupt;
    bool stall;
};

/* Begins an operation. Returns the error to give, or ncclSuccess. */
ncclResult_t fabric_begin(struct ncclComm *comm, const char *call);

/* Every rank gets every rank's `bytes`. */
bool fabric_share(const struct star *star, const void *own, size_t bytes, void *all);

/* These add the faults that are planted on this rank, on its link to a peer, or on both its ring's links. */
void fabric_suffer(struct condition *condition, const char *what);
void fabric_suffer_link(struct condition *condition, const struct ncclComm *comm, uint32_t peer);
struct condition fabric_on_ring(const struct ncclComm *comm);

/* The following return false once the stream is stuck. */
bool fabric_carry_on(struct ncclComm *comm, bool connected);

/* Shares the worst of the ranks' conditions, and advances the clock. */
bool fabric_agree(struct ncclComm *comm, struct condition own, double bus_bytes);

/* Likewise, but only the partner's speed counts, as for pairs that trade side by side. */
bool fabric_agree_with(struct ncclComm *comm, struct condition own, double bus_bytes, uint32_t partner);

/* Rank 0 gets what every rank sends. */
bool fabric_contribute(struct ncclComm *comm, struct condition condition, const void *data, size_t bytes,
                       char *all);

/* Sends floats to one rank, takes them from it, or both, while the others do as they like. */
void fabric_trade(struct ncclComm *comm, uint32_t peer, const void *send, void *receive, size_t bytes);
