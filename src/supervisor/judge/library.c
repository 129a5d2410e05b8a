/* Who is at fault when cuBLASLt fails in the same way each time, and our own kernel is right. */
#include "supervisor/judge/findings.h"

static const char *const mps_remedy = "give the job all of the GPU, or a share at which this passes: its own "
                                      "products will be silently wrong too";

#define REASON_IF_CONVICTED(code) ((code) != 0 ? REASON_CUBLAS_ERROR : REASON_WRONG_RESULT)

/* Its reason is REASON_OK if cuBLASLt has not failed on the rank. */
static struct finding weigh(const struct node *node, uint32_t rank)
{
    const struct record *own = &node->library[rank].failure;
    uint32_t right = 0;
    uint32_t alike = 1;
    if (own->library_failed == 0)
        return (struct finding){.reason = REASON_OK};
    for (uint32_t other = 0; other < node->rank_count; other++) {
        const struct record *theirs = &node->library[other].failure;
        if (!node_are_siblings(node, rank, other))
            continue;
        if (theirs->library_failed == own->library_failed)
            alike += theirs->code == own->code;
        else
            right += (node->library[other].right & own->library_failed) != 0;
    }
    struct finding finding;
    if (right > 0)
        finding = finding_of(REASON_IF_CONVICTED(own->code), LEVEL_FAIL,
                             "%s; but the same call of cuBLASLt is right on %u sibling%s", own->detail, right,
                             right == 1 ? "" : "s");
    else if (own->facts & FACT_MPS_SHARE)
        finding = finding_advised(finding_of(REASON_CUBLAS_BUG, LEVEL_FAIL, "cuBLAS fails %s", own->detail),
                                  mps_remedy);
    else if (alike > 1)
        finding = finding_of(REASON_CUBLAS_BUG, LEVEL_WARN, "cuBLASLt fails alike on %u GPUs: %s", alike,
                             own->detail);
    else if (own->facts & FACT_RIGHT_IN_SLICES)
        finding = finding_of(REASON_CUBLAS_BUG, LEVEL_WARN, "%s", own->detail);
    else
        finding = finding_of(REASON_CUBLAS_SUSPECT, LEVEL_FAIL, "only cuBLASLt fails: %s", own->detail);
    finding.code = own->code;
    TEXT_SET(finding.call, "%s", own->call);
    return finding;
}

void library_add_findings(const struct node *node, const struct cluster *cluster, struct buffer *findings)
{
    bool warned = false;
    for (uint32_t rank = 0; rank < node->rank_count; rank++) {
        const enum check check = node->library[rank].check;
        struct finding finding = weigh(node, rank);
        const bool warns = finding.advisory; /* about the library: one is enough, and it names no GPU */
        const bool suspect = finding.reason == REASON_CUBLAS_SUSPECT;
        /* A suspect only warns while other nodes may still tell. Then node 0's finding takes its place. */
        const bool settled = suspect && ANY_IN(struct finding, told, &cluster->findings,
                                               !told->foreign && told->check == check &&
                                                   strcmp(told->uuid, node_gpu(node, rank)->uuid) == 0);
        finding.advisory |= suspect && cluster->started;
        if (finding.reason != REASON_OK && !(warns && warned) && !settled)
            findings_add(node, findings, check, warns ? NO_RANK : (int32_t)rank, finding);
        warned |= warns;
    }
}

bool library_blames_gpu(const struct node *node, uint32_t rank)
{
    const uint32_t reason = weigh(node, rank).reason;
    return reason == REASON_CUBLAS_SUSPECT
               ? node->gpu_count * node->options->nodes == 1 /* nothing can clear it */
               : reason != REASON_OK && reason != REASON_CUBLAS_BUG;
}

/* Whether the call that has failed on `own` is right on the other GPU; without `right`, fails alike there. */
static bool testifies(const struct rank_summary *own, const struct rank_summary *other, bool right)
{
    const struct library_summary *ours = &own->library, *theirs = &other->library;
    const bool alike = theirs->failed == ours->failed;
    return (right ? !alike && (theirs->right & ours->failed) : alike && theirs->code == ours->code) &&
           strcmp(theirs->setup, ours->setup) == 0 && gpus_are_alike(&own->gpu, &other->gpu);
}

void library_settle(const struct cluster *cluster, struct finding *suspect)
{
    const struct peer *peer = &cluster->peers[suspect->node];
    const struct rank_summary *own =
        FIRST_OF(rank, peer->ranks, peer->rank_count,
                 rank->library.failed && strcmp(rank->gpu.uuid, suspect->uuid) == 0);
    const uint32_t nodes = own != NULL ? cluster->peer_count : 0;
    const struct peer *right =
        FIRST_OF(node, cluster->peers, nodes,
                 ANY_OF(other, node->ranks, node->rank_count, testifies(own, other, true)));
    const struct peer *alike =
        FIRST_OF(node, cluster->peers, nodes,
                 ANY_OF(other, node->ranks, node->rank_count, testifies(own, other, false)));
    suspect->advisory = alike != NULL && right == NULL;
    if ((right == NULL) == (alike == NULL)) /* no witness, or they disagree */
        return;
    suspect->reason = alike != NULL ? REASON_CUBLAS_BUG : REASON_IF_CONVICTED(suspect->code);
    TEXT_ADD(suspect->detail, "; the same call %s on node %td (%s)",
             alike != NULL ? "fails alike" : "is right", (alike ?: right) - cluster->peers,
             (alike ?: right)->host);
}
