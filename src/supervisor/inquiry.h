/* What the pair trials of one check say about each unit.
 *
 * In a collective every rank sees the same wrong sum, hang or slowness, so seeing it proves nothing. A unit
 * is good once any pair with it does well. It is guilty once it has done badly with two different good ones.
 * A pair of good units that does badly twice has a bad link. */
#pragma once

#include "supervisor/scope.h"

struct pair {
    int32_t units[2]; /* ascending */
    uint32_t passes;
    uint32_t failures;
    bool retested;
    double rate; /* the best, in an inquiry into speed */
    const struct entry *evidence;
};

struct standing {
    bool counts; /* takes part: it has no failure of its own, and in a speed inquiry it is of the kind */
    bool good;
    const struct entry *failure; /* from any pair with it */
    uint32_t partners;           /* with which it did badly */
    uint32_t good_partners;      /* of those */
    bool retested;
    const struct entry *evidence; /* from a trial with one of those */
    double rate;                  /* the best of its pairs */
};

struct inquiry {
    const struct scope *scope;
    enum check check;
    enum metric metric; /* METRIC_COUNT in an inquiry into a fault */
    uint32_t kind;      /* in one into speed, the first of the alike units that it compares */
    uint32_t rounds;
    struct pair *pairs; /* sorted */
    uint32_t pair_count;
    struct standing *standings;
    uint32_t counted;
    double *rates; /* of the units that have one, sorted */
    uint32_t rate_count;
    bool has_culprit; /* an earlier inquiry into speed found one */
};

/* Opens the inquiry that the scope's records call for: into the first fault, else into speed, else into the
 * network. False if they call for none, or if memory ran out, in which case the ledger's failure stands
 * unexplained. */
bool inquiry_open(struct inquiry *inquiry, const struct scope *scope);

/* Closes it and opens the next, if any. Speed takes one for each kind of unit; and if those find no culprit
 * while a rail lags, as many again for the rails. */
bool inquiry_next(struct inquiry *inquiry);

#define FOR_EACH_INQUIRY(inquiry, scope) \
    for (bool is_open = inquiry_open(inquiry, scope); is_open; is_open = inquiry_next(inquiry))

bool inquiry_is_about_speed(const struct inquiry *inquiry);
const struct pair *inquiry_pair(const struct inquiry *inquiry, int32_t unit_a, int32_t unit_b);
bool inquiry_is_guilty(const struct inquiry *inquiry, int32_t unit);

/* The guilty unit whose GPU this trial tried by itself, or NO_UNIT if it is no such trial of this inquiry. */
int32_t inquiry_rail_suspect(const struct inquiry *inquiry, const struct trial *trial);

/* A rate over the upper median of the units' rates, leaving out `unit`'s own. */
double inquiry_ratio(const struct inquiry *inquiry, int32_t unit, double rate);

enum link_state { LINK_FINE, LINK_IN_DOUBT, LINK_FLAKY, LINK_BAD };
enum link_state inquiry_link(const struct inquiry *inquiry, const struct pair *pair);
