/* Frames over a stream socket: an 8-byte header, then one structure of protocol.h or messages.h. */
#pragma once

#include "common/buffer.h"
#include "common/messages.h"
#include "common/rdma.h"

/* X(ID, structure and member, its check in accept.c). The hello stays first: all builds must read it. */
#define FRAMES(X) \
    X(HELLO, hello, hello_accept) \
    X(STEP, step, ANYTHING) \
    X(RECORD, record, record_accept) \
    X(SURVEY, survey, survey_accept) \
    X(ITEM, item, item_accept) \
    X(GROUP, group, ANYTHING) \
    X(WELCOME, welcome, ANYTHING) \
    X(RANK, rank_summary, rank_summary_accept) \
    X(STAGE, stage, ITS_ADDRESS) \
    X(FINDING, finding, finding_accept) \
    X(ORDER, order, order_accept) \
    X(NEWS, news, news_accept) \
    X(BEAT, beat, ANYTHING) \
    X(HOSTS, hosts, ANY_TEXT) \
    X(CONCLUSION, conclusion, conclusion_accept) \
    X(READINGS, readings, ANYTHING) \
    X(PORT, rdma_port, rdma_port_accept) \
    X(SETTING, setting, ANY_TEXT)

#define X(id, name, accept) FRAME_##id,
enum frame_type { FRAME_NONE, FRAMES(X) };
#undef X

struct frame {
    enum frame_type type;
    union {
#define X(id, name, accept) struct name name;
        FRAMES(X)
#undef X
    } as;
};

/* Checks the ranges of a frame that has arrived, and terminates its strings. */
bool frame_accept(struct frame *frame);

struct link {
    int fd;
    bool broken;     /* closed by the other end, failed, or fed something that is no frame */
    bool has_spoken; /* since the last link_beat */
    struct buffer in;
    struct buffer out;
};

/* Queues a frame and sends what the socket takes. A blocking socket takes it all. */
void link_send(struct link *link, enum frame_type type, const void *payload);

/* The two halves of that, for frames that may as well travel together. */
void link_queue(struct link *link, enum frame_type type, const void *payload);
void link_flush(struct link *link);

/* Queues a beat, unless another frame has done its job. So a live link is silent for two periods at most. */
void link_beat(struct link *link, const struct beat *beat);

/* Reads until a whole, valid frame is there. False when a non-blocking socket has no more, or `broken`. */
bool link_receive(struct link *link, struct frame *frame);

/* Whether a whole frame has been read ahead. poll cannot know, so take those before waiting. */
bool link_has_frame(const struct link *link);

/* Whether the other end has hung up, even if some of its frames are still to be read. */
bool link_is_abandoned(const struct link *link);

void link_close(struct link *link);
