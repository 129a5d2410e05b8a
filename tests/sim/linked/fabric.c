#include "tests/sim/linked/fabric.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const double bus_gbps = 370;
static const double pair_latency_ns = 10000;

bool fabric_share(const struct star *star, const void *own, size_t bytes, void *all)
{
    return star_gather(star, own, bytes, all) && star_scatter(star, all, 0, star->size * bytes, all);
}

/* A fault with a count strikes in that many operations of the whole run. A file holds the count, since
 * workers are replaced. */
static bool strikes(const char *kind, const char *what)
{
    const char *path = getenv("SIM_STRIKES_FILE");
    if (sim_fault(kind, what) == 0 || path == NULL)
        return sim_fault(kind, what) != 0;
    const int fd = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
    const off_t nth = write(fd, "x", 1) == 1 ? lseek(fd, 0, SEEK_CUR) : 0;
    close(fd);
    return nth == sim_fault(kind, what);
}

void fabric_suffer(struct condition *condition, const char *what)
{
    condition->corrupt |= strikes("corrupt", what);
    condition->stall |= strikes("stall", what);
    condition->speed *= sim_speed(what);
}

void fabric_suffer_link(struct condition *condition, const struct ncclComm *comm, uint32_t peer)
{
    const struct member *self = &comm->members[comm->star.rank];
    const struct member *other = &comm->members[peer];
    char link[32];
    if (other->node == self->node)
        snprintf(link, sizeof link, "link_to_gpu%d", other->gpu);
    else
        snprintf(link, sizeof link, "link_to_node%d", other->node);
    fabric_suffer(condition, link);
    if (other->node != self->node)
        fabric_suffer(condition, "adapter");
    /* A model's speed is that without a bridge. Two cards that have one reach 20 GB/s for each link. */
    else if (comm->star.size == 2 && sim_model_fault("sensor", "nvlinks") < 0 &&
             !sim_fault("speed", "nccl") && sim_has_nvlink(self->gpu, other->gpu))
        condition->speed *= 20 * (double)sim_fault("sensor", "nvlinks") / (bus_gbps * sim_speed("nccl"));
}

struct condition fabric_on_ring(const struct ncclComm *comm)
{
    const uint32_t size = comm->star.size;
    struct condition condition = {.speed = 1};
    if (size > 1) {
        fabric_suffer(&condition, "nccl");
        fabric_suffer_link(&condition, comm, (comm->star.rank + 1) % size);
    }
    if (size > 2)
        fabric_suffer_link(&condition, comm, (comm->star.rank + size - 1) % size);
    return condition;
}

bool fabric_carry_on(struct ncclComm *comm, bool connected)
{
    if (!connected) {
        comm->trouble = ncclRemoteError;
        sim.stream_stuck = true;
        star_close(&comm->star);
        star_close(&comm->pairs[0]);
        star_close(&comm->pairs[1]);
    }
    return !sim.stream_stuck;
}

bool fabric_agree(struct ncclComm *comm, struct condition own, double bus_bytes)
{
    return fabric_agree_with(comm, own, bus_bytes, comm->star.size);
}

bool fabric_agree_with(struct ncclComm *comm, struct condition own, double bus_bytes, uint32_t partner)
{
    if (sim.stream_stuck)
        return false;
    struct condition *all = calloc(comm->star.size, sizeof own);
    const bool connected = fabric_share(&comm->star, &own, sizeof own, all);
    for (uint32_t i = 0; i < comm->star.size && connected; i++) {
        if ((partner == comm->star.size || partner == i) && all[i].speed < own.speed)
            own.speed = all[i].speed;
        own.stall |= all[i].stall;
    }
    sim.stream_stuck |= own.stall;
    /* `wire:mbps` is a network so slow that its time is spent for real. */
    if (sim_fault("wire", "mbps") > 0 && comm->members[0].node != comm->members[comm->star.size - 1].node) {
        const double us = 8 * bus_bytes / (double)sim_fault("wire", "mbps");
        usleep((useconds_t)us);
        sim.clock_ns += 1000 * us;
    }
    sim.clock_ns += connected ? bus_bytes / (bus_gbps * own.speed) : 0;
    free(all);
    return fabric_carry_on(comm, connected);
}

bool fabric_contribute(struct ncclComm *comm, struct condition condition, const void *data, size_t bytes,
                       char *all)
{
    char *copy = malloc(bytes);
    memcpy(copy, data, bytes);
    if (condition.corrupt)
        copy[bytes - 1] =
            (char)(copy[bytes - 1] + 0x41); /* unlike a flip, two of these cannot cancel in a sum */
    const bool connected = star_gather(&comm->star, copy, bytes, all);
    free(copy);
    return fabric_carry_on(comm, connected);
}

void fabric_trade(struct ncclComm *comm, uint32_t peer, const void *send, void *receive, size_t bytes)
{
    const bool higher = comm->star.rank > peer;
    struct condition condition = {.speed = 1};
    fabric_suffer(&condition, "nccl");
    fabric_suffer(&condition, "pair");
    fabric_suffer_link(&condition, comm, peer);
    sim.stream_stuck |= condition.stall;
    struct star *pair = &comm->pairs[!higher && peer == comm->star.size - 1];
    if (pair->size == 0)
        fabric_carry_on(comm,
                        star_connect(pair, &comm->members[higher ? comm->star.rank : peer].door, 2, !higher));
    char *both = calloc(3, bytes);
    char *own = both + 2 * bytes;
    if (send != NULL)
        memcpy(own, send, bytes);
    own[bytes - 1] ^= condition.corrupt ? 0x40 : 0;
    if (!sim.stream_stuck && fabric_carry_on(comm, fabric_share(pair, own, bytes, both)) && receive != NULL)
        memcpy(receive, both + (higher ? bytes : 0), bytes);
    sim.clock_ns += pair_latency_ns / condition.speed;
    free(both);
}
