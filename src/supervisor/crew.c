#include "supervisor/crew.h"

#include "common/util.h"

#include <string.h>

enum { REAP_LIMIT_MS = 10000, INTERRUPTED_REAP_LIMIT_MS = 2000 };

/* The survey has no rank yet. Its worker goes on to be the first. */
static struct worker *worker_of(struct run *run, int32_t rank)
{
    return &run->workers[MAX(rank, 0)];
}

static void start(struct run *run, const struct job *job, const uint8_t *group_id)
{
    struct worker *worker = worker_of(run, job->rank);
    struct step step = {
        .seed = job->seed,
        .check = job->check,
        .flags = job->flags | (run->options.rehearse > 0 ? STEP_REHEARSAL : 0),
        .effort = job->effort,
        .limit_ms = job->limit_ms,
        .group = {job->serial, job->size, job->position, job->message_bytes, .rail = job->rail},
    };
    for (enum check check = 0; check < CHECK_COUNT; check++)
        step.chosen |= (uint64_t)options_choose(&run->options, check) << check;
    TEXT_SET(step.address, "%s", run->node.address);
    if (group_id != NULL)
        memcpy(step.group.id, group_id, GROUP_ID_BYTES);
    if (job->rank != NO_RANK) {
        const uint32_t rank = (uint32_t)job->rank;
        /* The burn's drill strikes midway, when the GPU is hot. */
        const bool too_early =
            job->check == CHECK_BURN && clock_ms() < run->burn.end_ms - run->options.burn_ms / 2;
        const struct drill_option *drill =
            too_early ? NULL : node_drill(&run->node, rank, (enum check)job->check);
        step.gpu = *node_gpu(&run->node, rank);
        step.flags |= node_is_shared(&run->node, rank) ? STEP_SHARED : 0;

        step.drill = drill != NULL ? drill->kind : DRILL_NONE;
        step.drill_percent = drill != NULL ? drill->percent : 0;
    }
    worker->survey = job->rank == NO_RANK ? &run->node.survey : NULL;
    worker->readings = job->rank == NO_RANK ? NULL : &run->node.latest[job->rank];
    worker_start_step(worker, &step, job->patience);
}

static struct sight look(struct run *run, int32_t rank)
{
    struct worker *worker = worker_of(run, rank);
    const bool waits_in_vain = worker_waits_in_vain(worker);
    return (struct sight){worker_take_record(worker), worker->has_group_id ? worker->step.group.id : NULL,
                          waits_in_vain};
}

static void cancel(struct run *run, int32_t rank, bool hung)
{
    worker_cancel(worker_of(run, rank), hung);
}

const struct ranks crew_ranks = {start, look, cancel};

bool crew_any_left(const struct run *run)
{
    for (uint32_t rank = 0; rank < WORKER_COUNT; rank++) {
        if (run->workers[rank].pid != 0)
            return true;
    }
    return false;
}

void crew_note_deaths(struct run *run)
{
    for (uint32_t rank = 0; rank < RANK_LIMIT; rank++) {
        struct worker *worker = &run->workers[rank];
        if (record_failed(&worker->death))
            ledger_add_note(&run->node.ledger, (enum check)worker->step.check,
                            rank < run->node.rank_count ? (int32_t)rank : NO_RANK, &worker->death);
        worker->death = (struct record){0};
    }
}

void crew_dismiss(struct run *run)
{
    run_wait(run, 0); /* one that has just died must not pass for one that we killed */
    const int64_t killed_ms = clock_ms();
    for (uint32_t rank = 0; rank < WORKER_COUNT; rank++) {
        worker_cancel(&run->workers[rank], false);
        worker_kill(&run->workers[rank]);
    }
    while (crew_any_left(run)) {
        const int64_t limit_ms = run->stop_signal != 0 ? INTERRUPTED_REAP_LIMIT_MS : REAP_LIMIT_MS;
        const int64_t until_ms = MIN(run->deadline_ms, killed_ms + limit_ms);
        if (clock_ms() >= until_ms)
            break;
        run_wait(run, until_ms);
    }
    for (uint32_t rank = 0; rank < RANK_LIMIT; rank++)
        worker_give_up(&run->workers[rank]);
    crew_note_deaths(run);
}
