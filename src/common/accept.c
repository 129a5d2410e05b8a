#include "common/link.h"

_Static_assert(sizeof(struct hello) == 824, "every build must be able to read every other's hello");

static bool record_accept(struct record *record)
{
    TERMINATE(record->transport);
    TERMINATE(record->call);
    TERMINATE(record->detail);
    return record->reason < REASON_COUNT && record->quoted_at < DETAIL_BYTES &&
           record->measure_count <= RECORD_METRICS &&
           !ANY_OF(one, record->measures, record->measure_count,
                   one->metric >= METRIC_COUNT || !isfinite(one->value) || one->value < 0) &&
           !ANY_OF(gbps, record->pair_gbps, PAIR_LIMIT, !isfinite(*gbps));
}

static void gpu_info_accept(struct gpu_info *gpu)
{
    TERMINATE(gpu->uuid);
    TERMINATE(gpu->pci);
    TERMINATE(gpu->model);
    TERMINATE(gpu->serial);
    TERMINATE(gpu->vbios);
    TERMINATE(gpu->part_number);
    TERMINATE(gpu->slot);
    TERMINATE(gpu->path.weak_hop);
    TERMINATE(gpu->path.root);
}

static bool item_accept(struct item *item)
{
    TERMINATE(item->name);
    TERMINATE(item->key);
    TERMINATE(item->text);
    return true;
}

static bool survey_accept(struct survey *survey)
{
    TERMINATE(survey->driver);
    TERMINATE(survey->denied);
    TERMINATE(survey->all_denied);
    TERMINATE(survey->nvml_trouble);
    TERMINATE(survey->lost);
    TERMINATE(survey->settings);
    for (uint32_t i = 0; i < RANK_LIMIT; i++) {
        gpu_info_accept(&survey->gpus[i]);
        TERMINATE(survey->listed[i].pci);
        TERMINATE(survey->listed[i].driver);
        TERMINATE(survey->listed[i].device_id);
    }
    return survey->gpu_count <= RANK_LIMIT && survey->listed_count <= RANK_LIMIT;
}

static bool rdma_port_accept(struct rdma_port *port)
{
    TERMINATE(port->adapter);
    TERMINATE(port->name);
    TERMINATE(port->state_text);
    TERMINATE(port->rate_text);
    TERMINATE(port->link_layer);
    TERMINATE(port->model);
    TERMINATE(port->interface);
    TERMINATE(port->path.weak_hop);
    TERMINATE(port->path.root);
    return record_accept(&port->loopback);
}

static bool results_accept(const struct results *results)
{
    return !ANY_OF(state, results->states, CHECK_LIMIT, *state >= STATE_COUNT) &&
           !ANY_OF(value, results->metrics, METRIC_LIMIT, !isfinite(*value));
}

static bool hello_accept(struct hello *hello)
{
    TERMINATE(hello->job);
    TERMINATE(hello->build);
    TERMINATE(hello->checks);
    TERMINATE(hello->settings);
    TERMINATE(hello->host);
    return hello->nodes <= INT32_MAX && hello->node >= ANY_NODE && hello->node < (int32_t)hello->nodes;
}

/* The master's address goes into the command's environment. */
static bool address_accept(char address[static ADDRESS_BYTES])
{
    address[ADDRESS_BYTES - 1] = '\0';
    return address[strspn(address, "0123456789abcdef.:")] == '\0';
}

static bool rank_summary_accept(struct rank_summary *summary)
{
    gpu_info_accept(&summary->gpu);
    TERMINATE(summary->rail.port);
    TERMINATE(summary->library.setup);
    return isfinite(summary->rail.gbps + summary->rail.within_gbps) && summary->rank_count <= RANK_LIMIT &&
           summary->rank < summary->rank_count && summary->gpu.index <= INT32_MAX &&
           results_accept(&summary->results);
}

static bool finding_accept(struct finding *finding)
{
    TERMINATE(finding->host);
    TERMINATE(finding->pci);
    TERMINATE(finding->uuid);
    TERMINATE(finding->call);
    TERMINATE(finding->detail);
    TERMINATE(finding->remedy);
    return finding->reason >= REASON_FIRST_FINDING && finding->reason < REASON_COUNT &&
           finding->check <= CHECK_NONE && finding->node >= ANY_NODE && finding->node < NODE_LIMIT &&
           finding->gpu >= NO_GPU;
}

static bool order_accept(const struct order *order)
{
    const struct assignment *assignment = &order->assignment;
    if (order->kind >= ORDER_COUNT || assignment->rank < 0 || assignment->rank >= RANK_LIMIT)
        return false;
    return order->kind != ORDER_START ||
           (assignment->check < CHECK_COUNT && check_is(assignment->check, TRAIT_GROUP) &&
            (assignment->flags &
             ~(uint32_t)(STEP_EXPLAIN | STEP_SAME_WORKER | STEP_CLOSE | STEP_IMPATIENT)) == STEP_ACROSS &&
            assignment->samples <= SAMPLE_LIMIT && assignment->effort < EFFORT_COUNT &&
            assignment->serial != 0 && assignment->size >= 2 && assignment->size <= NODE_LIMIT * RANK_LIMIT &&
            assignment->position < assignment->size && assignment->rail < RANK_LIMIT &&
            assignment->message_bytes >= MESSAGE_BYTES_LEAST &&
            assignment->message_bytes <= MESSAGE_BYTES_MOST &&
            assignment->message_bytes % MESSAGE_BYTES_LEAST == 0);
}

static bool news_accept(struct news *news)
{
    return news->rank < RANK_LIMIT && record_accept(&news->record);
}

static bool conclusion_accept(struct conclusion *conclusion)
{
    bool valid = conclusion->slowest_count <= SLOWEST_COUNT && results_accept(&conclusion->results);
    for (uint32_t i = 0; i < SLOWEST_COUNT; i++) {
        TERMINATE(conclusion->slowest[i].host);
        valid &= isfinite(conclusion->slowest[i].ratio) != 0;
    }
    TERMINATE(conclusion->transport);
    return valid && address_accept(conclusion->crew.master);
}

#define ANYTHING(payload) true
#define ITS_ADDRESS(payload) address_accept((payload)->address)
#define ANY_TEXT(payload) (TERMINATE((payload)->text) == '\0')
#define X(id, name, accept) (frame->type == FRAME_##id && accept(&frame->as.name)) ||
bool frame_accept(struct frame *frame)
{
    return FRAMES(X) false;
}
