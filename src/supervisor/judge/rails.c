#include "supervisor/judge/rails.h"

/* How likely a port is a rail, as NVIDIA's NVSentinel reasons. */
enum role { MANAGEMENT, STORAGE, LIKE_A_RAIL, NEAR_OR_INFINIBAND, NEAR_AND_INFINIBAND, ROLE_COUNT };

bool rails_are_alike(const struct rdma_port *a, const struct rdma_port *b)
{
    return strcmp(a->link_layer, b->link_layer) == 0 && strcmp(a->model, b->model) == 0;
}

bool rails_is_on_the_side(const struct buffer *ports, const struct rdma_port *port)
{
    return port->rate_mbps > 0 && port->choice != RDMA_NAMED && rdma_is_in_use(port) &&
           ANY_IN(struct rdma_port, other, ports,
                  other->rate_mbps >= 4 * port->rate_mbps && rdma_is_in_use(other) &&
                      !rails_are_alike(port, other));
}

static bool is_near(const struct gpu_info *gpu, const struct rdma_port *port)
{
    return port->path.root[0] != '\0' && strcmp(gpu->path.root, port->path.root) == 0;
}

static uint32_t gpus_near(const struct node *node, const struct rdma_port *port)
{
    return COUNT_IF(gpu, node->survey.gpus, node->survey.gpu_count, is_near(gpu, port));
}

static enum role role_of(const struct node *node, const struct buffer *ports, const struct rdma_port *port)
{
    const bool ethernet = strcmp(port->link_layer, "Ethernet") == 0;
    const bool near = gpus_near(node, port) > 0;
    if (port->has_default_route || rails_is_on_the_side(ports, port))
        return MANAGEMENT;
    return near && !ethernet ? NEAR_AND_INFINIBAND : near || !ethernet ? NEAR_OR_INFINIBAND : STORAGE;
}

/* The least role of a rail. It is the best that there is, unless fewer ports have that than are expected.
 * Ports that are down count, so that nothing stands in for a dead rail. */
static enum role find_bar(const struct node *node, const struct buffer *ports, uint8_t *roles)
{
    const struct rdma_port *first = (const struct rdma_port *)ports->data;
    const struct rdma_port *best = NULL;
    uint32_t counts[ROLE_COUNT] = {0};
    FOR_EACH_IN (struct rdma_port, port, ports) {
        roles[port - first] = (uint8_t)role_of(node, ports, port);
        if (rdma_is_in_use(port) &&
            (best == NULL || FIRST_DIFFERENCE(roles[port - first] - roles[best - first],
                                              (int)(port->rate_mbps - best->rate_mbps)) > 0))
            best = port;
    }
    const enum role in_use = best != NULL ? roles[best - first] : MANAGEMENT;
    FOR_EACH_IN (struct rdma_port, port, ports) {
        uint8_t *role = &roles[port - first];
        uint32_t beside = 0, active_beside = 0; /* ports of the best kind on this one's switch */
        int32_t lead = 0;                       /* of the best kind's number over this one's */
        FOR_EACH_IN (struct rdma_port, other, ports) {
            const bool is_best = best != NULL && rails_are_alike(other, best);
            const bool is_beside = is_best && strcmp(other->path.root, port->path.root) == 0;
            lead += is_best - rails_are_alike(other, port);
            beside += is_beside;
            active_beside += is_beside && rdma_is_active(other);
        }
        const uint32_t gpus = gpus_near(node, port);
        if (in_use > MANAGEMENT && rails_are_alike(port, best))
            *role = (uint8_t)MAX(*role, MIN(in_use, LIKE_A_RAIL));
        /* Adapters for storage often sit on the GPUs' switches too. */
        else if (in_use > MANAGEMENT && gpus_near(node, best) > 0 && rdma_is_active(port) &&
                 (strcmp(port->link_layer, best->link_layer) != 0
                      ? in_use == NEAR_AND_INFINIBAND
                      : port->rate_mbps < best->rate_mbps && beside >= gpus && lead >= 0))
            *role = MIN(*role, STORAGE);
        /* An Ethernet port that has lost its link shows as disabled too. */
        counts[*role] += port->choice != RDMA_LEFT_OUT &&
                         (!port->is_disabled || (*role == in_use && active_beside < gpus));
    }
    enum role bar = node->options->expect_rdma > 0 ? NEAR_AND_INFINIBAND : MIN(in_use, LIKE_A_RAIL);
    for (uint32_t count = counts[bar]; count < node->options->expect_rdma && bar > MIN(in_use, LIKE_A_RAIL);)
        count += counts[--bar];
    return bar;
}

/* Of the GPUs near the port, the one that has the fewest rails so far. An adapter's planes stay together. */
static int32_t choose_rank(const struct node *node, const struct buffer *rails, const struct rdma_port *port)
{
    uint32_t taken[RANK_LIMIT] = {0};
    int32_t best = NO_RANK;
    FOR_EACH_IN (struct rail, rail, rails) {
        if (strcmp(rail->port->adapter, port->adapter) == 0)
            return rail->rank;
        taken[MAX(rail->rank, 0)] += rail->rank >= 0;
    }
    for (uint32_t rank = 0; rank < node->rank_count; rank++) {
        if (is_near(node_gpu(node, rank), port) && (best == NO_RANK || taken[rank] < taken[best]))
            best = (int32_t)rank;
    }
    return best;
}

struct buffer rails_among(const struct node *node, const struct buffer *ports)
{
    struct buffer rails = {0};
    SCOPED_BUFFER roles = {0};
    const char *last = "";
    uint32_t enabled = 0, physical = 0;
    FOR_EACH_IN (struct rdma_port, port, ports)
        buffer_add(&roles, "", 1);
    const enum role bar = roles.failed ? MANAGEMENT : find_bar(node, ports, (uint8_t *)roles.data);
    FOR_EACH (port, (const struct rdma_port *)ports->data, roles.size) {
        const enum role role = (uint8_t)roles.data[port - (const struct rdma_port *)ports->data];
        const struct rail rail = {port, choose_rank(node, &rails, port),
                                  rdma_is_active(port) && strcmp(port->adapter, last) != 0,
                                  role >= LIKE_A_RAIL || port->choice == RDMA_NAMED};
        if (role < bar && port->choice != RDMA_NAMED)
            continue;
        buffer_add(&rails, &rail, sizeof rail);
        last = rail.counts ? port->adapter : last;
        enabled += !port->is_disabled;
        physical += !port->is_function && port->choice != RDMA_LEFT_OUT;
    }
    /* Whoever expects nearly as many rails as there are ports counts ports, and not adapters. Functions
     * count only where adapters are too few, or those of a live one would stand in for a dead one. */
    FOR_ITEMS (struct rail, rail, &rails) {
        rail->counts |= rdma_is_active(rail->port) && 4 * node->options->expect_rdma > 3 * enabled;
        rail->counts &= !rail->port->is_function || rail->port->choice == RDMA_NAMED ||
                        physical < node->options->expect_rdma;
    }
    return rails;
}

double rails_gbps(const struct rdma_port *port)
{
    const double gbps = (double)MAX(port->rate_mbps, 0) / 8e3;
    return port->path.gbps > 0 ? MIN(gbps, port->path.gbps) : gbps;
}

/* NCCL may give a GPU several rails, but need not. */
struct rail_rating rails_rating(const struct node *node, uint32_t rank)
{
    SCOPED_BUFFER rails = rails_among(node, &node->port_readings[0].ports);
    const struct gpu_info *gpu = node_gpu(node, rank);
    const float own_gbps = gpu->flags & GPU_COHERENT ? 0 : gpu->path.gbps; /* its data does not take PCIe */
    struct rail_rating rating = {0};
    double sum = 0;
    uint32_t count = 0;
    FOR_EACH_IN (struct rail, rail, &rails) {
        const bool shares_a_wire = rail->port->is_function &&
                                   ANY_IN(struct rail, earlier, &rails,
                                          earlier < rail && rdma_is_in_use(earlier->port) &&
                                              strcmp(earlier->port->path.root, rail->port->path.root) == 0);
        if (!rdma_is_in_use(rail->port) || rails_gbps(rail->port) == 0 || shares_a_wire)
            continue;
        sum += rails_gbps(rail->port);
        count += rail->counts || rail->port->is_function;
        if (rating.port_mbps == 0 || rail->port->rate_mbps < rating.port_mbps)
            rating.port_mbps = (uint32_t)rail->port->rate_mbps;
        if (rail->rank == (int32_t)rank)
            TEXT_SET(rating.port, "%s", rail->port->adapter);
    }
    rating.gbps = (float)(sum / MAX(count, node->rank_count));
    rating.gbps = own_gbps > 0 ? MIN(rating.gbps, own_gbps) : rating.gbps;
    return rating;
}

const struct record *rails_loopback(const struct node *node, const struct rdma_port *port)
{
    static const struct record none;
    const struct rdma_port *found =
        FIRST_IN(struct rdma_port, timed, &node->timed_ports, strcmp(timed->name, port->name) == 0);
    return found != NULL ? &found->loopback : &none;
}

struct rdma_offer rails_offer(const struct node *node)
{
    struct rdma_offer offer = {0};
    int64_t fastest = INT64_MIN;
    SCOPED_BUFFER rails = rails_among(node, &node->port_readings[0].ports);
    FOR_EACH_IN (struct rail, rail, &rails) {
        const struct rdma_port *port = rail->port;
        offer.active_ports += rdma_is_active(port);
        if (!rdma_is_in_use(port) || port->is_foreign || port->rate_mbps < fastest)
            continue;
        if (port->rate_mbps > fastest)
            TEXT_SET(offer.first_port, "%s", port->name);
        if (port->rate_mbps > fastest || (port->mtu > 0 && port->mtu < offer.least_mtu)) {
            offer.least_mtu = (int32_t)CLAMP(port->mtu, 0, INT32_MAX);
            TEXT_SET(offer.interface, "%s", port->interface);
        }
        fastest = port->rate_mbps;
    }
    return offer;
}

uint64_t rails_facts(const struct node *node)
{
    SCOPED_BUFFER rails = rails_among(node, &node->port_readings[0].ports);
    uint64_t facts = 0;
    FOR_EACH_IN (struct rail, rail, &rails) {
        facts |= rail->is_certain && rdma_is_in_use(rail->port) ? FACT_RAILS : 0U;
        /* The kernel names an EFA efa_N, and udev renames it rdmapNsN. */
        if (text_starts_with(rail->port->adapter, "efa") || text_starts_with(rail->port->adapter, "rdmap"))
            facts |= FACT_EFA;
    }
    return facts;
}
