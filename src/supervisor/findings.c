#include "supervisor/findings.h"

#include "supervisor/blame.h"

#include <inttypes.h>

void findings_add(const struct run *run, struct buffer *findings, enum check check, int32_t rank,
                  const struct record *record, bool advisory)
{
    const struct node *node = &run->node;
    struct finding finding = {record->reason, check, advisory, .gpu = NO_GPU, .code = record->code};
    TEXT_SET(finding.host, "%s", node->host);
    TEXT_SET(finding.call, "%s", record->call);
    if (rank != NO_RANK) {
        const struct gpu_info *gpu = node_gpu(node, (uint32_t)rank);
        finding.gpu = (int32_t)gpu->index;
        TEXT_SET(finding.pci, "%s", gpu->pci);
        TEXT_SET(finding.uuid, "%s", gpu->uuid);
        node_name_rank(node, (uint32_t)rank, finding.detail, sizeof finding.detail);
        TEXT_ADD(finding.detail, ": ");
    }
    TEXT_ADD(finding.detail, "%s", record->detail);
    if (record->reason == REASON_WRONG_RESULT)
        TEXT_ADD(finding.detail, "; seed %" PRIu64, run->options.seed);
    buffer_add(findings, &finding, sizeof finding);
}

static void add_failures(const struct run *run, struct buffer *findings)
{
    const struct ledger *ledger = &run->node.ledger;
    for (const struct entry *entry = ledger->entries; entry < ledger->entries + ledger->entry_count;
         entry++) {
        if (record_failed(&entry->record))
            findings_add(run, findings, (enum check)entry->job.check, entry->job.rank, &entry->record,
                         entry->record.reason == REASON_REPORT_FAILED);
    }
}

static void add_lags(const struct run *run, struct buffer *findings)
{
    const struct ledger *ledger = &run->node.ledger;
    for (const struct trial *trial = ledger->trials; trial < ledger->trials + ledger->trial_count; trial++) {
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
    add_lags(run, findings);
    for (uint32_t i = 0; i < run->local_groups.count; i++)
        add_charges(run, &run->local_groups.scopes[i], findings);
    findings->failed |= run->node.ledger.failed;
}

bool finding_fails(const struct options *options, const struct finding *finding)
{
    return !options->tolerated[finding->reason] && (!finding->advisory || options->strict);
}
