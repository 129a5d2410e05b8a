/* The PCIe links above the switches, and what is left to each GPU when all copy at once. health.c judges a
 * GPU's own link. */
#include "supervisor/judge/findings.h"

/* Of a GPU's share of its root port. With all GPUs copying both ways the host's memory is the limit, and
 * hosts differ widely in that. So these only warn. */
static const struct floor fair_shares = {1.0 / 6, 0};
static const struct floor like_shares = {0.5, 0};

struct finding pcie_path_finding(const struct pcie_path *path, const char *device, enum level level)
{
    return finding_of(
        REASON_PCIE_DEGRADED, level,
        "the PCIe link above %s, on the way to %s, runs at %u GT/s x%u, and both its ends allow "
        "%u GT/s x%u",
        path->weak_hop, device, path->speed, path->width, path->most_speed, path->most_width);
}

static uint32_t count_sharers(const struct node *node, uint32_t rank)
{
    const char *root = node_gpu(node, rank)->path.root;
    return root[0] != '\0' ? COUNT_IF(gpu, node->gpus, node->gpu_count, strcmp((*gpu)->path.root, root) == 0)
                           : 1;
}

struct lag pcie_load_lag(const struct node *node, uint32_t rank)
{
    const struct figure own = {METRIC_PCIE_DUPLEX, .value = node_value(node, rank, METRIC_PCIE_DUPLEX)};
    const struct figure alone = {own.metric, .value = node_value(node, rank, METRIC_PCIE_H2D) /
                                                      count_sharers(node, rank)};
    struct figure others[RANK_LIMIT];
    struct lag lag = {0};
    uint32_t count = 0;
    if (own.value >= 0)
        lag_against_minimum(&lag, &own, node->options);
    if (own.value < 0 || !gpu_is_judged(node, rank) || gpu_lag(node, rank, CHECK_PCIE).level != LEVEL_NONE)
        return lag;
    for (uint32_t other = 0; other < node->rank_count; other++) {
        others[count] = (struct figure){own.metric, .value = node_value(node, other, own.metric)};
        if (node_are_siblings(node, rank, other) && count_sharers(node, other) == count_sharers(node, rank))
            count += others[count].value >= 0;
    }
    if (count > 0)
        peers_compare(&lag, &own, peers_usual(others, count), like_shares, "its siblings', with all copying");
    if (alone.value >= 0)
        peers_compare(&lag, &own, &alone, fair_shares, "its share of what it copies alone");
    return lag;
}

void pcie_add_findings(const struct node *node, struct buffer *findings)
{
    const struct options *options = node->options;
    for (uint32_t rank = 0; rank < node->rank_count; rank++) {
        const struct gpu_info *gpu = node_gpu(node, rank);
        const enum check check = options_choose(options, CHECK_HEALTH) ? CHECK_HEALTH : CHECK_PCIE;
        const struct lag lag = pcie_load_lag(node, rank);
        /* A board may wire a wide port with half its lanes, but a quarter of them has trained so. */
        if (gpu->path.weak_hop[0] != '\0' && options_choose(options, check) &&
            !(gpu->flags & (GPU_PASSED_THROUGH | GPU_VIRTUAL | GPU_COHERENT)))
            findings_add(
                node, findings, check, (int32_t)rank,
                pcie_path_finding(&gpu->path, "the GPU",
                                  floor_nvlinks(gpu) > 0 && 4 * gpu->path.width <= gpu->path.most_width
                                      ? LEVEL_FAIL
                                      : LEVEL_WARN));
        if (lag.level != LEVEL_NONE)
            findings_add(
                node, findings, CHECK_PCIE, (int32_t)rank,
                finding_advised(lag.finding, "check the switches above the GPUs, and the host's memory"));
    }
}
