#include "common/util.h"
#include "kernels/kernels.h"
#include "supervisor/judge/findings.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

enum { GROUPS = 200, MOST_NODES = 32, MOST_GPUS = 8 };

/* Judges a seeded group whose figures are up to 2% off, and whose node `odd` runs at `share`. */
static struct buffer judge_group(uint64_t seed, double share, uint32_t *odd)
{
    struct peer *peers = calloc(MOST_NODES, sizeof *peers);
    static struct rank_summary ranks[MOST_NODES][MOST_GPUS];
    const uint32_t nodes = 3 + (uint32_t)((seed = scramble(seed)) % (MOST_NODES - 2));
    const uint32_t gpus = 1 + (uint32_t)((seed = scramble(seed)) % MOST_GPUS);
    *odd = (uint32_t)((seed = scramble(seed)) % nodes);
    for (uint32_t node = 0; node < nodes; node++) {
        peers[node] = (struct peer){
            .stage = {1, STAGE_READY, .judged = true}, .rank_count = gpus, .ranks = ranks[node]};
        const double speed =
            node == *odd && share < 1 ? share : 0.98 + (double)((seed = scramble(seed)) % 401) / 1e4;
        for (uint32_t gpu = 0; gpu < gpus; gpu++) {
            ranks[node][gpu] = (struct rank_summary){.gpu = {.index = gpu, .model = "One model"}};
            for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
                ranks[node][gpu].results.metrics[metric] = (float)(500 * speed);
        }
    }
    struct buffer findings = {0};
    nodes_add_findings(&(struct cluster){.peers = peers, .peer_count = nodes}, NODES_COMPARED, &findings);
    free(peers);
    return findings;
}

UNIT_CASE(healthy_nodes_are_never_slow_and_one_at_78_percent_always_is)
{
    for (uint64_t seed = 1; seed <= GROUPS; seed++) {
        uint32_t odd;
        bool fails = false;
        EXPECT(judge_group(seed, 1, &odd).size == 0);
        struct buffer findings = judge_group(seed, 0.78, &odd);
        FOR_EACH_IN (struct finding, finding, &findings) {
            EXPECT(finding->node == (int32_t)odd && reasons[finding->reason].status == STATUS_SLOW);
            fails |= !finding->advisory;
        }
        EXPECT(fails);
        buffer_free(&findings);
    }
}
