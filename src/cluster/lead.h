/* Node 0's view of the cluster. lead.c keeps the links, roster.c decides who takes part, remote.c reaches
 * their ranks, and summary.c judges and tells them. */
#pragma once

#include "supervisor/round.h"
#include "supervisor/series.h"

/* Connections that have not said hello. Beyond this many, each new one pushes the oldest out. */
enum { STRANGER_LIMIT = 256 };

struct stranger {
    struct link link;
    int64_t until_ms;
    bool refused; /* it has been told why, and is left to hang up */
};

struct mailbox {
    uint8_t group_id[GROUP_ID_BYTES];
    struct record record;
};

struct peer {
    bool has_joined;
    struct link link;
    char host[HOST_BYTES];
    bool wants_hosts;
    bool started; /* it has been told to begin its local checks */
    bool failed;  /* by its own word */
    bool burnt;
    bool health_read;
    bool healthy;
    int64_t join_deadline_ms;
    int64_t work_deadline_ms; /* once it is ready */
    uint32_t silent_beats;
    struct stage stage;
    uint32_t finding_count; /* that it has sent */
    uint32_t notice_count;  /* about it */
    struct results across;  /* of the last scope that it was in */
    uint64_t answered;      /* these three have a bit for each rank */
    uint64_t has_group_id;
    uint64_t waiting_in_vain;
    uint32_t rank_count;
    struct rank_summary *ranks;
    struct mailbox *mailboxes;
};

struct notice {
    enum notice_kind {
        NOTICE_ECHO,     /* a node's own finding, for the others */
        NOTICE_CHARGE,   /* node 0's finding about a node, for it and for the others */
        NOTICE_EVERYONE, /* every node's own affair */
        NOTICE_ABSENCE,  /* likewise, but only a warning where --min-nodes is met */
    } kind;
    struct finding finding;
};

struct lead {
    int listener;
    int events; /* epoll, so that a wake-up costs the same with any number of nodes */
    struct hello own;
    struct stranger strangers[STRANGER_LIMIT];
    uint32_t next_stranger;
    struct peer *peers;
    uint32_t node_count;
    uint32_t at_stage[STAGE_LOST + 1]; /* how many have joined and stand at each */
    uint32_t linked;
    uint32_t refused;
    bool has_quiet_peer; /* at the last beat */
    bool closed;         /* no more may join */
    bool concluded;
    int64_t beat_ms;
    struct buffer notices;
    struct series series;
    struct series burn_series;
};

/* Takes over the listener and joins as node 0. Returns the member's end of its link, or -1. */
int lead_begin(struct run *run, int listener, const struct hello *hello);

/* Accepts, reads and beats, all without waiting. Call it after every poll. */
void lead_serve(struct run *run);

/* Takes a new connection, as if the listener had accepted it. */
void lead_admit(struct lead *lead, int fd);

/* Makes `link` that node's. */
void lead_seat(struct lead *lead, uint32_t node, struct link link, const struct hello *hello);

void lead_set_stage(struct lead *lead, struct peer *peer, enum stage_kind kind);

/* Whether it has not been heard for about a second, and so may have vanished without closing its link. */
bool peer_is_quiet(const struct peer *peer);

/* Whether it is ready, and has ranks for the checks across nodes. */
bool peer_is_sound(const struct peer *peer);

struct deadline {
    uint32_t node;
    int64_t at_ms;
};

/* The earliest of the sound nodes' and node 0's, which leads them whether it is sound or not. */
struct deadline lead_first_deadline(const struct run *run);

/* A finding that names `node`; with ANY_NODE, whichever node receives it. */
PRINTF_LIKE(4, 5)
struct finding lead_finding(const struct lead *lead, int32_t node, enum reason reason, const char *format,
                            ...);
void lead_notify(struct lead *lead, enum notice_kind kind, struct finding finding);

void lead_free(struct lead *lead);
