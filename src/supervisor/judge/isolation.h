/* What the pair trials of one check say about each unit.
 *
 * In a collective every rank sees the same wrong sum, hang or slowness, so seeing it proves nothing. A unit
 * is good once any pair with it does well. It is guilty once it has done badly with two different good ones.
 * A pair of good units that does badly twice has a bad link. */
#pragma once

#include "supervisor/judge/diagnosis.h"
#include "supervisor/judge/group.h"

/* A culprit of one kind does not explain a failure of the other. */
enum fault_kind { FAULT_WRONG_DATA, FAULT_BREAKDOWN, FAULT_KINDS };

static inline enum fault_kind fault_kind_of(const struct entry *evidence)
{
    return evidence->record.reason == REASON_WRONG_RESULT ? FAULT_WRONG_DATA : FAULT_BREAKDOWN;
}

struct pair {
    int32_t units[2]; /* ascending */
    uint32_t passes;
    uint32_t failures;
    bool retested;
    double rate; /* the best, in an isolation of slowness */
    const struct entry *evidence;
};

struct unit_result {
    bool counts; /* takes part: it has no failure of its own, and in an isolation of slowness it is of the
                    kind */
    bool good;
    const struct entry *failure; /* from any pair with it */
    uint32_t partners;           /* with which it did badly */
    uint32_t good_partners;      /* of those */
    bool retested;
    uint32_t failures[FAULT_KINDS]; /* in trials with those */
    const struct entry *evidence[FAULT_KINDS];
    bool found_slow; /* by an earlier isolation, which explains its slowness in this one */
    double rate;     /* the best of its pairs */
};

struct isolation {
    const struct scope *scope;
    enum check check;
    enum metric metric; /* METRIC_COUNT in the isolation of a fault */
    uint32_t kind;      /* for slowness, the first of the alike units that it compares */
    uint32_t rounds;
    struct pair *pairs; /* sorted */
    uint32_t pair_count;
    struct unit_result *results;
    uint32_t counted;
    bool any_good;
    double *rates; /* of the units that have one, sorted */
    uint32_t rate_count;
    bool has_culprit; /* an earlier isolation of slowness found one that is left out */
};

/* Opens the isolation that the scope's records call for: of the first fault, else of slowness, else of the
 * network. False if they call for none, or if memory ran out, in which case the ledger's failure stands
 * unexplained. */
bool isolation_open(struct isolation *isolation, const struct scope *scope);

/* Closes the isolation and opens the next, if any. Speed takes one for each kind of unit; and if those find
 * no culprit while a rail lags, as many again for the rails. */
bool isolation_next(struct isolation *isolation);

#define FOR_EACH_ISOLATION(isolation, scope) \
    for (bool is_open = isolation_open(isolation, scope); is_open; is_open = isolation_next(isolation))

bool isolation_is_about_speed(const struct isolation *isolation);
const struct pair *isolation_pair(const struct isolation *isolation, int32_t unit_a, int32_t unit_b);
bool isolation_is_guilty(const struct isolation *isolation, int32_t unit);

/* The guilty unit whose rail this trial has tried, or NO_UNIT for any other trial. */
int32_t isolation_rail_suspect(const struct isolation *isolation, const struct trial *trial);

/* A rate over the upper median of the units' rates, leaving out `unit`'s own. */
double isolation_ratio(const struct isolation *isolation, int32_t unit, double rate);

/* How far a unit may lag. A node that is evenly up to 30% behind may only sit behind another switch. */
struct floor isolation_shares(const struct isolation *isolation);

enum link_state { LINK_FINE, LINK_IN_DOUBT, LINK_FLAKY, LINK_BAD };
enum link_state isolation_link(const struct isolation *isolation, const struct pair *pair);
