/* Holds each GPU's figure to that of the same model on the other nodes. */
#include "common/util.h"
#include "supervisor/judge/findings.h"

#include <stdlib.h>

enum { LEAST_NODES_TO_FAIL = 3 }; /* of two, neither is the norm */

struct contender {
    struct figure figure;
    uint32_t node;
    const struct rank_summary *rank;
};

static int by_model_and_speed(const void *left, const void *right)
{
    const struct contender *a = left;
    const struct contender *b = right;
    return FIRST_DIFFERENCE(strcmp(a->rank->gpu.model, b->rank->gpu.model),
                            (a->figure.value > b->figure.value) - (a->figure.value < b->figure.value));
}

static void compare_model(const struct cluster *cluster, const struct contender *gpus, size_t count,
                          struct buffer *findings)
{
    const enum check check = metrics[gpus->figure.metric].check;
    bool seen[NODE_LIMIT] = {false};
    uint32_t nodes = 0;
    FOR_EACH (gpu, gpus, count) {
        nodes += !seen[gpu->node];
        seen[gpu->node] = true;
    }
    FOR_EACH (gpu, gpus, nodes > 1 ? count : 0) {
        struct lag lag = {0};
        peers_compare(
            &lag, &gpu->figure, &gpus[count / 2].figure,
            (struct floor){peer_shares.value, nodes >= LEAST_NODES_TO_FAIL ? peer_shares.failing : 0},
            "the median of the same model on %u nodes", nodes);
        /* Its own node may have named the GPU already, but a warning there must not hide a failure. */
        if (lag.level == LEVEL_NONE ||
            gpu->rank->results.states[check] >= (lag.finding.advisory ? STATE_WARN : STATE_NOT_RUN))
            continue;
        struct finding finding = finding_placed(lag.finding, check, &gpu->rank->gpu, NULL, 0);
        finding = finding_on(finding, gpu->node, cluster->peers[gpu->node].host);
        buffer_add(findings, &finding, sizeof finding);
    }
}

void nodes_add_findings(const struct cluster *cluster, enum metric metric, struct buffer *findings)
{
    struct buffer storage = {0};
    FOR_EACH (peer, cluster->peers, cluster->peer_count) {
        FOR_EACH (rank, peer->ranks,
                  peer->stage.kind == STAGE_READY && peer->stage.judged ? peer->rank_count : 0) {
            const struct contender gpu = {
                {metric, rank->results.metrics[metric], .conditions = rank->conditions},
                (uint32_t)(peer - cluster->peers),
                rank};
            if (gpu.figure.value > 0)
                buffer_add(&storage, &gpu, sizeof gpu);
        }
    }
    struct contender *gpus = (struct contender *)storage.data;
    const size_t count = storage.size / sizeof *gpus;
    if (count > 0)
        qsort(gpus, count, sizeof *gpus, by_model_and_speed);
    for (size_t first = 0, end = 1; end <= count; end++) {
        if (end == count || strcmp(gpus[end].rank->gpu.model, gpus[first].rank->gpu.model) != 0) {
            compare_model(cluster, gpus + first, end - first, findings);
            first = end;
        }
    }
    findings->failed |= storage.failed;
    buffer_free(&storage);
}
