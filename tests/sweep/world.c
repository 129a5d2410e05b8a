#include "tests/sweep/world.h"

#include "common/util.h"
#include "kernels/kernels.h"
#include "supervisor/judge/diagnosis.h"

#include <stdio.h>
#include <stdlib.h>

static const double healthy_gbps = 370;

static const struct shared_cause shared_causes[] = {
    {"UDS: Socket creation error : Too many open files (24)", REASON_RESOURCE_LIMIT, false},
    {"Error: failed to extend /dev/shm/nccl-Ab3dE1 to 9637892 bytes", REASON_SHM_SMALL, false},
    {"transport/nvls.cc:158 Cuda failure 1 'invalid argument'", REASON_RESET_NEEDED, false},
    {"NET/IB : Got completion from peer with status=4 opcode=0", REASON_NCCL_SETUP, false},
    {"NET/OFI Request completed with error (Unresponsive receiver)", REASON_PORTS_BLOCKED, false},
    {"NET/IB : Got completion from peer with status=12 opcode=0", REASON_RDMA_UNREACHABLE, true},
};

static uint32_t draw(struct world *world, uint32_t below)
{
    return (uint32_t)(scramble(++world->chance) % below);
}

static void draw_fault(struct world *world, struct fault *fault, uint32_t unit)
{
    const struct scope *scope = &world->scope;
    const uint32_t distance = draw(world, 2) ? 1 : 1 + draw(world, scope->unit_count - 1);
    fault->effect = (enum effect)draw(world, EFFECT_COUNT);
    fault->place = (enum place)draw(world, PLACE_COUNT);
    fault->units[0] = scope->units[unit].first_rank;
    fault->units[1] =
        scope->units[fault->place == ON_LINK ? (unit + distance) % scope->unit_count : unit].first_rank;
    fault->rank = fault->units[0] + (int32_t)draw(world, unit_rank_count(&scope->units[unit]));
    fault->onset = (enum check)(CHECK_NCCL + (fault->effect == SLOW ? 0 : draw(world, 2) * draw(world, 9)));
    fault->only_nth = draw(world, 2) * (1 + draw(world, 1 + draw(world, 14)));
    fault->speed = 0.3 + 0.01 * draw(world, 37);
}

void world_draw(struct world *world, uint64_t seed)
{
    static const struct gpu_info gpu = {.model = "NVIDIA H100 80GB HBM3", .memory_bytes = 80 * GIB};
    *world = (struct world){.chance = scramble(seed)};
    options_parse(&world->options, (char *const[]){"--tolerate", draw(world, 8) ? "busy" : "slow", NULL},
                  seed);
    const bool across = draw(world, 5) > 0;
    const uint32_t count = 2 + draw(world, across && draw(world, 3) == 0 ? UNIT_LIMIT - 1 : 7);
    const uint32_t gpus = across ? 1U << draw(world, count > 16 ? 2 : 4) : 1;
    const bool mixed = across && draw(world, 6) == 0;
    world->scope = (struct scope){&world->options,
                                  world->options.base_ms,
                                  across,
                                  .first_serial = 1,
                                  .units = calloc(count, sizeof(struct unit)),
                                  .unit_count = count};
    for (uint32_t i = 0; i < count; i++)
        world->scope.units[i] =
            (struct unit){(int32_t)i * (across ? RANK_LIMIT : 1),
                          (UINT64_C(1) << (gpus + mixed * draw(world, 2))) - 1, &gpu, .judged = true};
    const uint32_t kind = draw(world, 16);
    if (kind == 0) {
        world->shared = &shared_causes[draw(world, COUNT_OF(shared_causes))];
        world->shared_onset = draw(world, 2) ? CHECK_NCCL : CHECK_ALLTOALL;
        return;
    }
    const uint32_t wanted = kind == 1 ? 2 : 1 + draw(world, FAULT_LIMIT);
    /* Each on a unit of its own, and often on neighbours. */
    for (uint32_t unit = draw(world, count), left = count; world->fault_count < wanted && left > 0;) {
        const uint32_t stride = 1 + draw(world, 2) * draw(world, left);
        draw_fault(world, &world->faults[world->fault_count++], unit % count);
        unit += stride;
        left -= stride;
    }
    /* A sum that is wrong once, and a lasting hang elsewhere, which the retests may be the first to meet. */
    for (uint32_t i = 0; i < world->fault_count && kind == 1; i++) {
        world->faults[i].effect = i == 0 ? WRONG : HUNG;
        world->faults[i].only_nth = i == 0;
        world->faults[i].onset = CHECK_NCCL;
    }
}

static bool is_on(const struct scope *scope, const struct fault *fault, int32_t rank, uint32_t end)
{
    return fault->place == ON_GPU ? rank == fault->rank
                                  : scope->units[scope_unit_of(scope, rank)].first_rank == fault->units[end];
}

static bool holds_both_ends(const struct scope *scope, const struct trial *trial, const struct fault *fault)
{
    bool ends[2] = {false};
    FOR_EACH (entry, scope->ledger.entries + trial->first, trial->count) {
        ends[0] |= is_on(scope, fault, entry->assignment.rank, 0);
        ends[1] |= is_on(scope, fault, entry->assignment.rank, 1);
    }
    return ends[0] && ends[1];
}

/* A ring uses only the links between neighbours. */
static bool strikes(const struct scope *scope, const struct trial *trial, struct fault *fault)
{
    const int32_t distance =
        abs(scope_unit_of(scope, fault->units[0]) - scope_unit_of(scope, fault->units[1]));
    const bool on_path = distance <= 1 || distance == (int32_t)scope->unit_count - 1 ||
                         trial->units[0] != NO_UNIT || trial->check == CHECK_ALLTOALL ||
                         trial->check == CHECK_P2P;
    if (trial->check < fault->onset || !on_path || !holds_both_ends(scope, trial, fault))
        return false;
    fault->meetings++;
    /* A node that has died stays dead, however late that happens. */
    return fault->effect == DEAD && fault->place == ON_NODE
               ? fault->meetings >= fault->only_nth
               : fault->only_nth == 0 || fault->meetings == fault->only_nth;
}

static struct record answer(struct world *world, const struct scope *scope,
                            const struct assignment *assignment, const bool *struck)
{
    static const enum reason seen[EFFECT_COUNT] = {REASON_WRONG_RESULT, REASON_CALL_STUCK, REASON_OK,
                                                   REASON_NCCL_ERROR};
    struct record record = {.reason = REASON_OK};
    double speed = 1 - 0.001 * draw(world, 30);
    if (world->shared != NULL && assignment->check >= world->shared_onset) {
        record = record_of(REASON_NCCL_ERROR, false, "ncclAllReduce returned 3");
        record.flags = RECORD_COLLECTIVE;
        record_quote(&record, ": ", world->shared->warning);
    }
    for (uint32_t i = 0; i < world->fault_count; i++) {
        const struct fault *fault = &world->faults[i];
        const bool own = is_on(scope, fault, assignment->rank, 0) && fault->place != ON_LINK;
        if (!struck[i])
            continue;
        if (fault->effect == DEAD && own)
            return (struct record){.reason = fault->place == ON_NODE && scope->across ? REASON_NODE_LOST
                                                                                      : REASON_WORKER_DIED};
        if (fault->effect != SLOW && (record.reason == REASON_OK || fault->effect != WRONG))
            record = (struct record){seen[fault->effect], .flags = RECORD_COLLECTIVE};
        const bool other_rail = assignment->check == CHECK_MULTI_ALLREDUCE && fault->place == ON_GPU &&
                                assignment->size > 2 &&
                                assignment->rank % RANK_LIMIT != fault->rank % RANK_LIMIT;
        if (fault->effect == SLOW && !other_rail)
            speed = MIN(speed, fault->speed);
    }
    for (enum metric metric = 0; metric < METRIC_COUNT && record.reason == REASON_OK; metric++) {
        if (metrics[metric].check == assignment->check && metrics[metric].kind == KIND_SPEED)
            record_measure(&record, metric, healthy_gbps * speed);
    }
    return record;
}

/* Another fault of its kind in the same trial takes the blame for it, and a breakdown hides wrong data. */
static bool is_hidden(const struct world *world, const struct scope *scope, const struct trial *trial,
                      const bool *struck, uint32_t which)
{
    const bool wrong = world->faults[which].effect == WRONG;
    for (uint32_t i = 0; i < world->fault_count; i++) {
        struct fault other = world->faults[i];
        other.place = ON_NODE;
        bool present = false;
        FOR_EACH (entry, scope->ledger.entries + trial->first, trial->count)
            present |= is_on(scope, &other, entry->assignment.rank, 0) ||
                       is_on(scope, &other, entry->assignment.rank, 1);
        if (i != which && other.effect != SLOW &&
            (struck[i] || (present && wrong == (other.effect == WRONG))))
            return true;
    }
    return false;
}

void world_answer(struct world *world, struct scope *scope, struct trial *trial)
{
    bool struck[FAULT_LIMIT] = {false};
    for (uint32_t i = 0; i < world->fault_count; i++)
        struck[i] = strikes(scope, trial, &world->faults[i]);
    for (uint32_t i = 0; i < world->fault_count; i++)
        world->faults[i].showed |= struck[i] && !is_hidden(world, scope, trial, struck, i);
    for (uint32_t i = 0; i < trial->count; i++) {
        struct entry *entry = &scope->ledger.entries[trial->first + i];
        entry->record = answer(world, scope, &entry->assignment, struck);
        entry->state = ENTRY_ANSWERED;
        entry->diagnosis = diagnose(entry);
    }
    trial_close(&scope->ledger, trial);
}

void world_print(const struct world *world)
{
    static const char *const effects[] = {"wrong", "hung", "slow", "dead"};
    static const char *const places[] = {"gpu", "node", "link"};
    printf("  %u %s\n", world->scope.unit_count, world->scope.across ? "nodes" : "GPUs");
    if (world->shared != NULL)
        printf("  all, from %s: %s\n", checks[world->shared_onset].name, world->shared->warning);
    FOR_EACH (fault, &world->faults[0], world->fault_count)
        printf("  %s %s: ranks %d, %d, %d; from %s; only in trial %u\n", effects[fault->effect],
               places[fault->place], fault->units[0], fault->units[1], fault->rank, checks[fault->onset].name,
               fault->only_nth);
}
