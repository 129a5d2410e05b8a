#include "common/messages.h"

#include <math.h>
#include <string.h>

_Static_assert(sizeof(struct hello) == 824, "every build must be able to read every other's hello");

struct results results_none(void)
{
    struct results results;
    memset(results.states, STATE_NOT_RUN, sizeof results.states);
    for (uint32_t i = 0; i < METRIC_LIMIT; i++)
        results.metrics[i] = -1;
    return results;
}

static bool results_accept(const struct results *results)
{
    bool valid = true;
    for (uint32_t i = 0; i < CHECK_LIMIT; i++)
        valid &= results->states[i] < STATE_COUNT;
    for (uint32_t i = 0; i < METRIC_LIMIT; i++)
        valid &= isfinite(results->metrics[i]) != 0;
    return valid;
}

bool hello_accept(struct hello *hello)
{
    TERMINATE(hello->job);
    TERMINATE(hello->build);
    TERMINATE(hello->checks);
    TERMINATE(hello->settings);
    TERMINATE(hello->host);
    return hello->nodes <= INT32_MAX && hello->node >= ANY_NODE && hello->node < (int32_t)hello->nodes;
}

bool rank_summary_accept(struct rank_summary *summary)
{
    gpu_info_accept(&summary->gpu);
    TERMINATE(summary->rail.port);
    return isfinite(summary->rail.gbps + summary->rail.within_gbps) && summary->rank_count <= RANK_LIMIT &&
           summary->rank < summary->rank_count && summary->gpu.index <= INT32_MAX &&
           results_accept(&summary->results);
}

bool finding_accept(struct finding *finding)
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

bool order_accept(const struct order *order)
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

bool news_accept(struct news *news)
{
    return news->rank < RANK_LIMIT && record_accept(&news->record);
}

bool setting_accept(struct setting *setting)
{
    return TERMINATE(setting->text) == '\0';
}

bool hosts_accept(struct hosts *hosts)
{
    return TERMINATE(hosts->text) == '\0';
}

bool conclusion_accept(struct conclusion *conclusion)
{
    bool valid = conclusion->slowest_count <= SLOWEST_COUNT && results_accept(&conclusion->results);
    for (uint32_t i = 0; i < SLOWEST_COUNT; i++) {
        TERMINATE(conclusion->slowest[i].host);
        valid &= isfinite(conclusion->slowest[i].ratio) != 0;
    }
    TERMINATE(conclusion->transport);
    TERMINATE(conclusion->crew.master);
    /* The master's address goes into the command's environment. */
    return valid && conclusion->crew.master[strspn(conclusion->crew.master, "0123456789abcdef.:")] == '\0';
}
