/* --burn. Every sound GPU runs slices of load, one after another, whatever else the supervisor is waiting
 * for. A group's step takes its turn between two slices, so the GPUs burn on if their group or node 0 is
 * lost. */
#pragma once

#include "supervisor/ledger.h"

struct run;
struct scope;

/* The series has this many points however long the burn is. */
enum { BURN_POINTS = 120, BURN_METRICS = METRIC_COUNT - METRIC_BURN_RATE };

/* Sums of the burn's metrics, and how many samples each has. */
struct burn_sums {
    double values[BURN_METRICS];
    uint32_t counts[BURN_METRICS];
};

struct burner {
    enum { BURNER_OUT, BURNER_FREE, BURNER_SLICING } state;
    enum { TURN_NONE, TURN_WAITING, TURN_TAKEN, TURN_REFUSED, TURN_CANCELLED } turn; /* of a group's step */
    struct job job;
    uint8_t group_id[GROUP_ID_BYTES];
    bool left_group;             /* a slice broke off, which cost it the group's communicator */
    bool noted[REASON_COUNT][2]; /* as a warning, and as a failure */
    uint32_t slices;
    struct burn_sums latest;
    struct burn_sums early; /* what the speed may sag from */
    struct burn_sums late;
    struct burn_sums whole;
    struct burn_sums points[BURN_POINTS];
    uint32_t throttled;    /* recent samples */
    uint32_t throttled_at; /* the last one's slice */
};

struct burn {
    enum { BURN_NOT_BEGUN, BURN_UNDER_WAY, BURN_OVER } state;
    bool abandoned;
    int64_t started_ms;
    int64_t end_ms;
    int64_t served_ms;
    int64_t shown_ms;
    int64_t reported_ms;
    int64_t interim_ms; /* when the latest interim report was begun; 0 before the first */
    struct burner burners[RANK_LIMIT];
};

/* The way to this node's ranks that lets slices and groups take turns. */
extern const struct ranks burn_ranks;

/* Fits the burn into `left_ms`. Does nothing without --burn, or a second time. */
void burn_begin(struct run *run, int64_t left_ms);

/* Whether this node burns, or has dropped out of a burn that the other nodes go on with. */
bool burn_goes_on(const struct run *run);

/* Takes in the slices that have ended and starts the next. Call it after every poll. */
void burn_serve(struct run *run);

/* Cuts a burn that is under way short, and judges what there is of it. */
void burn_abandon(struct run *run);

/* The planner for groups during a burn. It waits between collectives, and keeps its ledger from growing. */
bool burn_plan_group(struct run *run, struct scope *scope);

/* Negative if there is no sample. */
double burn_mean(const struct burn_sums *sums, enum metric metric);
