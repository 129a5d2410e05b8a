/* Holds each GPU's figure to that of the same model on the other nodes. */
#include "supervisor/judge/findings.h"

enum { LEAST_NODES_TO_FAIL = 3 }; /* of two, neither is the norm */

struct contender {
    uint32_t node;
    const struct rank_summary *rank;
};

static int by_kind(const void *left, const void *right)
{
    const struct rank_summary *a = ((const struct contender *)left)->rank;
    const struct rank_summary *b = ((const struct contender *)right)->rank;
    return strcmp(a->gpu.model, b->gpu.model) ?: (int)a->gpu.multiprocessors - (int)b->gpu.multiprocessors;
}

static struct figure figure_of_gpu(const struct contender *gpu, enum metric metric)
{
    return (struct figure){metric, gpu->rank->results.metrics[metric], .conditions = gpu->rank->conditions};
}

/* Raises each GPU's lag to what this metric shows. */
static void compare_metric(const struct contender *gpus, size_t count, enum metric metric,
                           struct figure *figures, struct lag *lags)
{
    bool seen[NODE_LIMIT] = {false};
    uint32_t nodes = 0;
    size_t measured = 0;
    FOR_EACH (gpu, gpus, count) {
        figures[measured] = figure_of_gpu(gpu, metric);
        if (figures[measured].value <= 0)
            continue;
        measured++;
        nodes += !seen[gpu->node];
        seen[gpu->node] = true;
    }
    const struct figure *usual = peers_usual(figures, measured);
    struct floor shares = metrics[metric].kind == KIND_HOST_SPEED ? host_shares : peer_shares;
    shares.failing = nodes >= LEAST_NODES_TO_FAIL ? shares.failing : 0;
    for (size_t i = 0; i < count && nodes > 1; i++) {
        const struct figure own = figure_of_gpu(&gpus[i], metric);
        if (own.value > 0)
            peers_compare(&lags[i], &own, usual, shares, "the median of the same model on %u nodes", nodes);
    }
}

static void compare_model(const struct cluster *cluster, const struct contender *gpus, size_t count,
                          enum check check, struct buffer *findings)
{
    struct figure *figures = calloc(count, sizeof *figures);
    struct lag *lags = calloc(count, sizeof *lags);
    findings->failed |= figures == NULL || lags == NULL;
    for (enum metric metric = 0; metric < METRIC_COUNT && !findings->failed; metric++) {
        const enum metric_kind kind = metrics[metric].kind;
        if (metrics[metric].check == check && (kind == KIND_SPEED || kind == KIND_HOST_SPEED))
            compare_metric(gpus, count, metric, figures, lags);
    }
    for (size_t i = 0; i < count && !findings->failed; i++) {
        /* Its own node may have named the GPU already, but a warning there must not hide a failure. */
        if (lags[i].level == LEVEL_NONE ||
            gpus[i].rank->results.states[check] >= (lags[i].finding.advisory ? STATE_WARN : STATE_NOT_RUN))
            continue;
        struct finding finding = finding_placed(lags[i].finding, check, &gpus[i].rank->gpu, NULL, 0);
        finding = finding_on(finding, gpus[i].node, cluster->peers[gpus[i].node].host);
        buffer_add(findings, &finding, sizeof finding);
    }
    free(figures);
    free(lags);
}

void nodes_add_findings(const struct cluster *cluster, uint32_t check_set, struct buffer *findings)
{
    SCOPED_BUFFER storage = {0};
    FOR_EACH (peer, cluster->peers, cluster->peer_count) {
        /* A node that has failed still burns, but measures nothing else again. */
        const bool counts = peer->stage.kind == STAGE_READY && peer->stage.judged &&
                            (peer->stage.sound_ranks != 0 || check_set == 1U << CHECK_BURN);
        FOR_EACH (rank, peer->ranks, counts ? peer->rank_count : 0)
            buffer_add(&storage, &(struct contender){(uint32_t)(peer - cluster->peers), rank},
                       sizeof(struct contender));
    }
    struct contender *gpus = (struct contender *)storage.data;
    const size_t count = storage.size / sizeof *gpus;
    if (count > 0)
        qsort(gpus, count, sizeof *gpus, by_kind);
    for (size_t first = 0, end = 1; end <= count; end++) {
        if (end < count && by_kind(&gpus[end], &gpus[first]) == 0)
            continue;
        for (enum check check = 0; check < CHECK_COUNT; check++) {
            if (check_set >> check & 1)
                compare_model(cluster, gpus + first, end - first, check, findings);
        }
        first = end;
    }
    findings->failed |= storage.failed;
}
