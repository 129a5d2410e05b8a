/* Frames over a stream socket: an 8-byte header, then one structure of protocol.h. */
#pragma once

#include "common/buffer.h"
#include "common/protocol.h"

enum frame_type { FRAME_STEP = 1, FRAME_RECORD, FRAME_SURVEY, FRAME_GROUP };

struct frame {
    enum frame_type type;
    union {
        struct step step;
        struct record record;
        struct survey survey;
        struct group group;
    } as;
};

struct link {
    int fd;
    bool broken; /* closed by the other end, failed, or fed something that is no frame */
    struct buffer in;
    struct buffer out;
};

/* Queues a frame and sends what the socket takes. A blocking socket takes it all. */
void link_send(struct link *link, enum frame_type type, const void *payload);
void link_flush(struct link *link);

/* Reads until a whole, valid frame is there. False when a non-blocking socket has no more, or `broken`. */
bool link_receive(struct link *link, struct frame *frame);

void link_close(struct link *link);
