/* The sockets under the NCCL stand-in: every rank is connected to rank 0, on the interface that
 * NCCL_SOCKET_IFNAME names and an ephemeral port, as NCCL's own are. */
#pragma once

#include <nccl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct star {
    uint32_t size;
    uint32_t rank;
    int *fds; /* rank 0 has one per rank; the others have fds[0] */
};

bool star_listen(ncclUniqueId *id);
bool star_connect(struct star *star, const ncclUniqueId *id, uint32_t size, uint32_t rank);
void star_close(struct star *star);

/* Rank 0 gets every rank's `bytes` in `all`, in order. */
bool star_gather(const struct star *star, const void *own, size_t bytes, void *all);

/* Rank r gets `bytes` from `all + r * stride` of rank 0. A stride of 0 gives all the same. */
bool star_scatter(const struct star *star, const void *all, size_t stride, size_t bytes, void *own);
