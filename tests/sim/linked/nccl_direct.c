/* The NCCL stand-in's sends and receives. It takes bytes in groups in which every rank sends as many
 * messages, of one size, as it receives; and floats between the two ranks of a pair. */
#include "tests/sim/linked/fabric.h"

#include <stdlib.h>
#include <string.h>

/* NCCL's header declares these without a prototype. */
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);

enum { MESSAGE_LIMIT = 256 };

struct transfer {
    void *data;
    uint32_t peer;
};

static struct {
    struct ncclComm *comm;
    size_t bytes;
    bool floats;
    struct transfer sends[MESSAGE_LIMIT];
    struct transfer receives[MESSAGE_LIMIT];
    uint32_t send_count;
    uint32_t receive_count;
} group;

ncclResult_t ncclGroupStart(void)
{
    group.send_count = group.receive_count = 0;
    return ncclSuccess;
}

static ncclResult_t add(struct transfer *list, uint32_t *count, struct transfer transfer, size_t items,
                        ncclDataType_t type, ncclComm_t comm)
{
    if ((type != ncclUint8 && type != ncclFloat32) || *count == MESSAGE_LIMIT ||
        (!sim.stream_stuck && transfer.peer >= comm->star.size))
        return ncclInvalidArgument;
    list[(*count)++] = transfer;
    group.comm = comm;
    group.floats = type == ncclFloat32;
    group.bytes = group.floats ? items * sizeof(float) : items;
    return ncclSuccess;
}

ncclResult_t ncclSend(const void *data, size_t items, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return stream == NULL ? ncclInvalidArgument
                          : add(group.sends, &group.send_count,
                                (struct transfer){(void *)data, (uint32_t)peer}, items, type, comm);
}

ncclResult_t ncclRecv(void *data, size_t items, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return stream == NULL ? ncclInvalidArgument
                          : add(group.receives, &group.receive_count, (struct transfer){data, (uint32_t)peer},
                                items, type, comm);
}

/* A message is its peer's number and its data. On the way up the peer is the receiver, and down the sender.
 */
static size_t message_bytes(void)
{
    return sizeof(uint64_t) + group.bytes;
}

static struct condition pack(char *packet)
{
    struct condition all = {.speed = 1};
    /* What a lone rank sends to itself passes no link. */
    fabric_suffer(&all, group.comm->star.size > 1 ? "nccl" : "self");
    const double own_speed = all.speed;
    for (uint32_t i = 0; i < group.send_count; i++) {
        struct condition link = {own_speed, all.corrupt, false};
        char *message = packet + i * message_bytes();
        fabric_suffer_link(&link, group.comm, group.sends[i].peer);
        *(uint64_t *)message = group.sends[i].peer;
        memcpy(message + sizeof(uint64_t), group.sends[i].data, group.bytes);
        message[message_bytes() - 1] ^= link.corrupt ? 0x10 : 0;
        all.stall |= link.stall;
        all.speed = i == 0 || link.speed < all.speed ? link.speed : all.speed;
    }
    all.corrupt = false;
    return all;
}

static void route(const char *up, char *down, uint32_t size)
{
    uint32_t *filled = calloc(size, sizeof *filled);
    for (uint64_t i = 0; i < (uint64_t)size * group.send_count; i++) {
        const uint64_t to = *(const uint64_t *)(up + i * message_bytes());
        char *message = down + (to * group.send_count + filled[to]++) * message_bytes();
        memcpy(message, up + i * message_bytes(), message_bytes());
        *(uint64_t *)message = i / group.send_count;
    }
    free(filled);
}

static void unpack(const char *packet)
{
    for (const char *message = packet; message < packet + group.send_count * message_bytes();
         message += message_bytes()) {
        for (uint32_t i = 0; i < group.receive_count; i++) {
            if (group.receives[i].peer == *(const uint64_t *)message)
                memcpy(group.receives[i].data, message + sizeof(uint64_t), group.bytes);
        }
    }
}

ncclResult_t ncclGroupEnd(void)
{
    const bool empty = group.send_count + group.receive_count == 0;
    const ncclResult_t planted = empty ? ncclSuccess : fabric_begin(group.comm, "ncclGroupEnd");
    if (planted != ncclSuccess || sim.stream_stuck || empty)
        return planted;
    struct ncclComm *comm = group.comm;
    if (group.floats) {
        fabric_trade(comm, group.send_count > 0 ? group.sends->peer : group.receives->peer,
                     group.send_count > 0 ? group.sends->data : NULL,
                     group.receive_count > 0 ? group.receives->data : NULL, group.bytes);
        return ncclSuccess;
    }
    const uint32_t size = comm->star.rank == 0 ? comm->star.size : 1;
    const size_t bytes = group.send_count * message_bytes();
    char *packet = malloc(bytes);
    char *up = malloc(size * bytes);
    char *down = malloc(size * bytes);
    const struct condition condition = pack(packet);
    const bool in_pairs = group.send_count == 1 && group.sends->peer == group.receives->peer;
    if (fabric_agree_with(comm, condition, (double)(group.send_count * group.bytes),
                          in_pairs ? group.sends->peer : comm->star.size) &&
        fabric_contribute(comm, condition, packet, bytes, up)) {
        if (comm->star.rank == 0)
            route(up, down, size);
        if (fabric_carry_on(comm, star_scatter(&comm->star, down, bytes, bytes, packet)))
            unpack(packet);
    }
    free(packet);
    free(up);
    free(down);
    return ncclSuccess;
}
