/* Everything that the records show to be wrong. */
#pragma once

#include "supervisor/run.h"

enum { NO_GPU = -1 };

struct finding {
    uint32_t reason;
    uint32_t check;    /* or CHECK_NONE */
    uint32_t advisory; /* by its nature; --strict and --tolerate come on top */
    int32_t node;
    int32_t gpu; /* as nvidia-smi counts, or NO_GPU */
    int32_t code;
    char host[HOST_BYTES];
    char pci[24];
    char uuid[48];
    char call[CALL_BYTES];
    char detail[DETAIL_BYTES];
};

/* Appends this node's findings to `findings`, in the order in which they were made. */
void findings_gather(const struct run *run, struct buffer *findings);

/* Appends one for this node. `rank` may be NO_RANK. */
void findings_add(const struct run *run, struct buffer *findings, enum check check, int32_t rank,
                  const struct record *record, bool advisory);

bool finding_fails(const struct options *options, const struct finding *finding);
