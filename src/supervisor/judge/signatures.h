/* One reason has many causes. The table of signatures tells them apart, and gives each its remedy. */
#pragma once

#include "common/buffer.h"
#include "common/messages.h"

/* A record; or a line of the kernel's log, which has no reason and the call "Xid", "SXid" or "kernel". */
struct sighting {
    enum reason reason;
    enum check check;
    const char *call;
    int32_t code;
    const char *text; /* a vendor's or the kernel's words, never ours */
    uint64_t facts;
    const struct buffer *settings; /* NAME=VALUE, each with a terminator; or NULL */
};

enum signature_trait {
    CERTAIN = 1 << 0, /* the cause is this node's even inside a collective, so nothing needs isolating */
    GUESS = 1 << 1,   /* the cause holds only if isolation finds no culprit */
    ONLY_WARNS = 1 << 2,
    OF_A_DEVICE = 1 << 3, /* a line that matters only if its address is one of our GPUs' */
    OF_LINKS = 1 << 4,    /* a line that also explains NVLinks that are down, or a fabric that is not ready */
    OF_MODULE = 1 << 5,   /* a line that blames the kernel module, and matters only while its GPU is absent */
    HARMLESS = 1 << 7,    /* a line that is no finding, and is only quoted beside a failure */
    IN_STORMS = 1 << 6,   /* a line that matters only in great numbers */
};

/* All that is given must be seen. Within `text` and `setting`, any of the parts between | will do. In `text`,
 * * stands for any text. */
struct signature {
    struct {
        enum reason reason;
        uint32_t symptoms; /* traits of reasons, any of them */
        uint32_t checks;   /* a bit each */
        const char *call;  /* its start */
        int32_t code;
        const char *codes; /* or any of these, in ascending order, as in "4-5 8" */
        const char *text;
        uint64_t facts;
        const char *setting; /* the start of NAME=VALUE */
    } seen;
    enum reason reason; /* or 0 if it stays as it is */
    uint32_t traits;
    const char *meaning; /* or NULL if the detail says it */
    const char *remedy;  /* or NULL for the reason's */
};

/* A cause is a place in this table. The first is none. */
extern const struct signature signatures[];
extern const uint32_t signature_count;
extern const char signature_more_address_space[];

/* The first row that fits, or 0. */
uint32_t signature_find(const struct sighting *seen);

/* The first of the settings that the row names, or NULL. */
const char *signature_setting(uint32_t cause, const struct buffer *settings);

/* Picks from NCCL's warnings, one to a line, the first that tells a certain cause, or else any cause, or else
 * the very first. Earlier warnings are harmless, such as a plug-in's that finds no adapter of its kind. */
void signature_pick_warning(const char *warnings, char out[static DETAIL_BYTES]);

/* Gives the finding the row's remedy. */
void signature_advise(struct finding *finding, uint32_t cause);

/* Also gives it the row's reason, and puts the row's meaning before its detail. */
void signature_apply(struct finding *finding, uint32_t cause);
