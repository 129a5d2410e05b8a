#include "supervisor/findings.h"

#include "common/util.h"
#include "supervisor/blame.h"
#include "supervisor/health.h"

#include <inttypes.h>

struct finding finding_from(const struct record *record, enum check check, const struct gpu_info *gpu,
                            const char *name, uint64_t seed)
{
    struct finding finding = {record->reason, check, .gpu = NO_GPU, .code = record->code};
    TEXT_SET(finding.call, "%s", record->call);
    if (gpu != NULL) {
        finding.gpu = (int32_t)gpu->index;
        TEXT_SET(finding.pci, "%s", gpu->pci);
        TEXT_SET(finding.uuid, "%s", gpu->uuid);
        if (name != NULL)
            TEXT_SET(finding.detail, "%s: ", name);
        else
            TEXT_SET(finding.detail, "gpu %u: ", gpu->index);
    }
    TEXT_ADD(finding.detail, "%s", record->detail);
    if (record->reason == REASON_WRONG_RESULT)
        TEXT_ADD(finding.detail, "; seed %" PRIu64, seed);
    return finding;
}

void finding_describe(const struct finding *finding, char text[static DETAIL_BYTES])
{
    text[0] = '\0';
    if (finding->foreign)
        text_format(text, DETAIL_BYTES, "node %d (%s): %s: ", finding->node, finding->host,
                    reasons[finding->reason].name);
    text_append(text, DETAIL_BYTES, "%s", finding->detail);
}

static void add_as_own(const struct run *run, struct buffer *findings, struct finding finding)
{
    finding.node = run->node.number;
    TEXT_SET(finding.host, "%s", run->node.host);
    buffer_add(findings, &finding, sizeof finding);
}

void findings_add(const struct run *run, struct buffer *findings, enum check check, int32_t rank,
                  const struct record *record, bool advisory)
{
    char name[48] = "";
    if (rank != NO_RANK)
        node_name_rank(&run->node, (uint32_t)rank, name, sizeof name);
    struct finding finding =
        finding_from(record, check, rank != NO_RANK ? node_gpu(&run->node, (uint32_t)rank) : NULL, name,
                     run->options.seed);
    finding.advisory = advisory;
    add_as_own(run, findings, finding);
}

/* Whatever fails on another node is `peer_failed` here. */
static void add_from_cluster(const struct run *run, struct buffer *findings)
{
    const struct member *member = &run->member;
    const struct finding *received = (const struct finding *)member->findings.data;
    const struct finding *culprit = NULL;
    for (size_t i = 0; i < member->findings.size / sizeof *received; i++) {
        if (received[i].node == ANY_NODE)
            add_as_own(run, findings, received[i]);
        else
            buffer_add(findings, &received[i], sizeof *received);
        if (culprit == NULL && received[i].foreign && finding_fails(&run->options, &received[i]))
            culprit = &received[i];
    }
    findings->failed |= member->findings.failed;
    if (culprit == NULL)
        return;
    struct finding peer = {REASON_PEER_FAILED, CHECK_NONE, member->conclusion.carries_on,
                           .node = culprit->node, .gpu = NO_GPU};
    TEXT_SET(peer.host, "%s", culprit->host);
    finding_describe(culprit, peer.detail);
    buffer_add(findings, &peer, sizeof peer);
}

static void add_failures(const struct run *run, struct buffer *findings)
{
    const struct ledger *ledger = &run->node.ledger;
    FOR_EACH (entry, ledger->entries, ledger->entry_count) {
        if (entry->record.reason >= REASON_FIRST_FINDING)
            findings_add(run, findings, (enum check)entry->job.check, entry->job.rank, &entry->record,
                         entry->record.reason == REASON_REPORT_FAILED || !record_failed(&entry->record));
    }
}

static void add_lags(const struct run *run, struct buffer *findings)
{
    const struct ledger *ledger = &run->node.ledger;
    FOR_EACH (trial, ledger->trials, ledger->trial_count) {
        if (trial->purpose != PURPOSE_CONFIRM || ledger_outcome(ledger, trial).kind != OUTCOME_PASSED)
            continue;
        const int32_t rank = ledger->entries[trial->first].job.rank;
        const struct lag lag = node_lag(&run->node, (uint32_t)rank, trial->check);
        struct record record = {0};
        if (lag.level != LAG_NONE && record_fail(&record, lag.reason, "%s", lag.text))
            findings_add(run, findings, trial->check, rank, &record, lag.level == LAG_WARN);
    }
}

static void add_charges(const struct run *run, const struct scope *scope, struct buffer *findings)
{
    struct buffer storage = {0};
    blame_scope(scope, &storage);
    const struct charge *charges = (const struct charge *)storage.data;
    for (size_t i = 0; i < storage.size / sizeof *charges; i++) {
        const struct charge *charge = &charges[i];
        if (charge->record.reason == REASON_NODE_LOST)
            continue;
        findings_add(run, findings, charge->check,
                     charge->unit != NO_UNIT ? scope->units[charge->unit].first_rank : NO_RANK,
                     &charge->record, charge->advisory);
    }
    findings->failed |= storage.failed || scope->ledger.failed;
    buffer_free(&storage);
}

void findings_gather(const struct run *run, struct buffer *findings)
{
    add_failures(run, findings);
    health_add_findings(run, findings);
    add_lags(run, findings);
    for (uint32_t i = 0; i < run->local_groups.count; i++)
        add_charges(run, &run->local_groups.scopes[i], findings);
    for (uint32_t i = 0; i < run->burn_groups.count; i++)
        add_charges(run, &run->burn_groups.scopes[i], findings);
    add_from_cluster(run, findings);
    findings->failed |= run->node.ledger.failed;
}

bool finding_fails(const struct options *options, const struct finding *finding)
{
    return !options->tolerated[finding->reason] && (!finding->advisory || options->strict);
}
