/* What a rank's own records say about its GPU: whether it is sound, shared, and fast enough. */
#pragma once

#include "supervisor/judge/peers.h"

extern const struct floor host_shares; /* as peer_shares, for a speed that depends on the host */

/* Whether the rank must keep to a small footprint: by option, because its GPU is partitioned, or because the
 * GPU's being occupied is tolerated. */
bool gpu_is_shared(const struct node *node, uint32_t rank);

/* Whether the rank's figures are fit for a verdict on speed. */
bool gpu_is_judged(const struct node *node, uint32_t rank);

/* Whether the rank can take more local steps. */
bool gpu_can_work(const struct node *node, uint32_t rank);

/* Whether nothing at all has failed on the rank. */
bool gpu_is_sound(const struct node *node, uint32_t rank);

/* library.c: whether a failure of cuBLASLt alone points at the rank's GPU, whatever else the run may show. */
bool library_blames_gpu(const struct node *node, uint32_t rank);

/* How far the rank's latest figures for this check lag. A lag counts only once it has been confirmed. */
struct lag gpu_lag(const struct node *node, uint32_t rank, enum check check);
struct lag pcie_load_lag(const struct node *node, uint32_t rank); /* pcie.c: while all GPUs copy both ways */
