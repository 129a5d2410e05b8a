#include "cluster/testimony.h"

#include "common/util.h"
#include "supervisor/crew.h"
#include "supervisor/plan.h"
#include "supervisor/verdict.h"

static void tell_ranks(struct run *run, const struct verdict *verdict)
{
    for (uint32_t rank = 0; rank < run->node.rank_count; rank++) {
        const struct rank_summary summary = verdict_summarize_rank(run, verdict, rank);
        link_queue(&run->member.link, FRAME_RANK, &summary);
    }
}

static bool is_among(const struct finding *finding, const struct gist *gists, uint32_t count)
{
    FOR_EACH (gist, gists, count) {
        if (gist->check == finding->check && gist->reason == finding->reason && gist->gpu == finding->gpu &&
            gist->advisory == finding->advisory)
            return true;
    }
    return false;
}

/* Running out of time is told by the stage, and a mere gap may still be filled by the checks across nodes. */
static bool is_for_node_0(const struct run *run, const struct verdict *verdict, const struct finding *finding)
{
    const enum status status = reasons[finding->reason].status;
    if (finding->foreign || finding->node != run->node.number)
        return false;
    if (finding->reason == REASON_NOT_TESTED)
        return finding_fails(&run->options, finding) && (finding->advisory || !verdict->has_gap);
    return status != STATUS_INCOMPLETE && status != STATUS_PEER;
}

/* Returns whether any of them keeps this node out of the checks across nodes. */
static bool tell_findings(struct run *run, const struct verdict *verdict)
{
    struct member *member = &run->member;
    const uint32_t earlier = member->gist_count;
    bool failed = false;
    for (uint32_t i = 0; i < verdict->finding_count &&
                         member->gist_count < MIN(earlier + FINDINGS_TOLD_AT_ONCE, FINDINGS_TOLD);
         i++) {
        struct finding finding = verdict->findings[i];
        if (!is_for_node_0(run, verdict, &finding) || is_among(&finding, member->gists, earlier))
            continue;
        member->gists[member->gist_count++] =
            (struct gist){finding.check, finding.reason, finding.gpu, finding.advisory};
        const bool fails = finding_fails(&run->options, &finding);
        failed |= fails && finding.reason != REASON_NOT_TESTED;
        /* What we tolerate is a warning for the others too, unless it keeps us out of the group. */
        if (run->local_groups.rest.unit_count > 0 || fails)
            finding.advisory = !fails;
        link_send(&member->link, FRAME_FINDING, &finding);
    }
    return failed;
}

void testimony_tell_stage(struct run *run)
{
    struct member *member = &run->member;
    struct stage stage = {.kind = member->reached,
                          .left_ms = (uint32_t)MAX(run_left_ms(run), 0),
                          .judged = true,
                          .budget_ms = (uint32_t)run->options.base_ms};
    struct verdict verdict;
    verdict_reach(run, &verdict);
    if (member->told < STAGE_READY)
        tell_ranks(run, &verdict);
    if (member->told < STAGE_READY && member->reached >= STAGE_READY && !tell_findings(run, &verdict))
        for (uint32_t i = 0; i < run->local_groups.rest.unit_count; i++)
            stage.sound_ranks |= UINT64_C(1) << run->local_groups.rest.units[i].first_rank;
    for (uint32_t rank = 0; rank < run->node.rank_count; rank++)
        stage.judged &= node_is_judged(&run->node, rank);
    verdict_free(&verdict);
    stage.longest_step_ms = ledger_longest_step_ms(&run->node.ledger, run->local_groups.rest.longest_step_ms);
    link_send(&member->link, FRAME_STAGE, &stage);
    member->told = member->reached;
}

void testimony_tell_findings(struct run *run)
{
    struct verdict verdict;
    verdict_reach(run, &verdict);
    tell_ranks(run, &verdict);
    tell_findings(run, &verdict);
    verdict_free(&verdict);
}

void testimony_read_health(struct run *run, int64_t budget_ms)
{
    if (plan_health(&run->node, budget_ms, run_left_ms(run)) &&
        !round_run(run, &run->node.ledger, &crew_ranks))
        return;
    crew_note_deaths(run);
    testimony_tell_findings(run);
    run->member.health_told = true;
    run->member.beat_ms = 0; /* the next beat says so */
    member_serve(run);
}
