#include "cluster/lead.h"

#include "cluster/roster.h"
#include "common/address.h"
#include "common/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    HELLO_LIMIT_MS = 5000,
    QUIET_BEATS = 1000 / BEAT_PERIOD_MS,
    EVENTS_AT_ONCE = 256, /* these two keep a flood from holding up the loop */
    ACCEPTS_AT_ONCE = 64,
    OTHER_DESCRIPTORS = 2 * RANK_LIMIT + 32,
    LISTENER_TAG = NODE_LIMIT, /* an event's tag is a node, or this, or a stranger's place after it */
    FIRST_STRANGER_TAG,
};

static void watch_fd(const struct lead *lead, int operation, int fd, uint32_t tag)
{
    epoll_ctl(lead->events, operation, fd, &(struct epoll_event){EPOLLIN, {.u32 = tag}});
}

/* A child that has just been forked still holds the socket, so closing alone would not end its events. */
static void hang_up(const struct lead *lead, struct link *link)
{
    if (link->fd >= 0)
        epoll_ctl(lead->events, EPOLL_CTL_DEL, link->fd, NULL);
    link_close(link);
}

static bool have_descriptors(uint32_t count)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= count)
        return true;
    limit.rlim_cur = count;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

int lead_begin(struct run *run, int listener, const struct hello *hello)
{
    struct lead *lead = malloc(sizeof *lead);
    int ends[2];
    if (lead == NULL)
        return -1;
    *lead = (struct lead){listener, epoll_create1(EPOLL_CLOEXEC), *hello, .node_count = hello->nodes,
                          .peers = calloc(hello->nodes, sizeof *lead->peers)};
    for (uint32_t i = 0; i < STRANGER_LIMIT; i++)
        lead->strangers[i].link.fd = -1;
    for (uint32_t i = 0; i < hello->nodes && lead->peers != NULL; i++)
        lead->peers[i].link = (struct link){.fd = -1, .broken = true};
    if (lead->events < 0 || lead->peers == NULL ||
        !have_descriptors(hello->nodes + STRANGER_LIMIT + OTHER_DESCRIPTORS) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0) {
        lead_free(lead);
        return -1;
    }
    run->lead = lead;
    watch_fd(lead, EPOLL_CTL_ADD, listener, LISTENER_TAG);
    watch_fd(lead, EPOLL_CTL_ADD, ends[0], 0);
    lead_seat(lead, 0, (struct link){.fd = ends[0]}, hello);
    return ends[1];
}

void lead_set_stage(struct lead *lead, struct peer *peer, enum stage_kind kind)
{
    lead->at_stage[peer->stage.kind]--;
    lead->at_stage[kind]++;
    peer->stage.kind = kind;
}

static void vacate(struct lead *lead, struct peer *peer)
{
    lead->at_stage[peer->stage.kind] -= peer->has_joined;
    lead->linked -= peer->link.fd >= 0;
    hang_up(lead, &peer->link);
    free(peer->ranks);
    free(peer->mailboxes);
    *peer = (struct peer){.link = peer->link};
}

void lead_seat(struct lead *lead, uint32_t node, struct link link, const struct hello *hello)
{
    struct peer *peer = &lead->peers[node];
    vacate(lead, peer);
    *peer = (struct peer){true, link, .wants_hosts = hello->wants_hosts != 0, .across = results_none(),
                          .join_deadline_ms = clock_ms() + hello->join_left_ms};
    TEXT_SET(peer->host, "%s", hello->host);
    lead->at_stage[STAGE_JOINED]++;
    lead->linked++;
    watch_fd(lead, EPOLL_CTL_MOD, link.fd, node);
    link_send(&peer->link, FRAME_WELCOME, &(struct welcome){node, false});
}

struct finding lead_finding(const struct lead *lead, int32_t node, enum reason reason, const char *format,
                            ...)
{
    struct finding finding = {reason, CHECK_NONE, .node = node, .gpu = NO_GPU};
    va_list arguments;
    va_start(arguments, format);
    text_vformat(finding.detail, sizeof finding.detail, format, arguments);
    va_end(arguments);
    if (node != ANY_NODE)
        TEXT_SET(finding.host, "%s", lead->peers[node].host);
    return finding;
}

void lead_notify(struct lead *lead, enum notice_kind kind, struct finding finding)
{
    buffer_add(&lead->notices, &(struct notice){kind, finding}, sizeof(struct notice));
}

/* Before the roster closes, a node that goes away may come back. */
static void drop(struct lead *lead, uint32_t node, const char *why)
{
    struct peer *peer = &lead->peers[node];
    const bool expected = lead->concluded || peer->stage.kind == STAGE_OUT_OF_TIME;
    if (!expected && !lead->closed) {
        vacate(lead, peer);
        return;
    }
    lead->linked--;
    hang_up(lead, &peer->link);
    if (!expected) {
        lead_set_stage(lead, peer, STAGE_LOST);
        lead_notify(lead, NOTICE_CHARGE, lead_finding(lead, (int32_t)node, REASON_NODE_LOST, "%s", why));
    }
}

static bool take_rank(struct peer *peer, const struct rank_summary *summary)
{
    if (peer->stage.kind == STAGE_OUT_OF_TIME)
        return true; /* too late to matter */
    if (peer->rank_count == 0 && peer->stage.kind < STAGE_READY) {
        free(peer->ranks);
        free(peer->mailboxes);
        peer->ranks = calloc(summary->rank_count, sizeof *peer->ranks);
        peer->mailboxes = calloc(summary->rank_count, sizeof *peer->mailboxes);
        peer->rank_count = peer->ranks != NULL && peer->mailboxes != NULL ? summary->rank_count : 0;
    }
    if (summary->rank_count != peer->rank_count)
        return false;
    if (peer->stage.kind < STAGE_READY)
        peer->ranks[summary->rank] = *summary;
    else
        peer->ranks[summary->rank].results = summary->results;
    return true;
}

static bool take_stage(struct lead *lead, struct peer *peer, struct stage stage)
{
    if (peer->stage.kind == STAGE_OUT_OF_TIME)
        return true;
    if (stage.kind >= STAGE_LOST ||
        (peer->rank_count < RANK_LIMIT && stage.sound_ranks >> peer->rank_count != 0))
        return false;
    if (stage.kind > peer->stage.kind) {
        lead_set_stage(lead, peer, (enum stage_kind)stage.kind);
        peer->stage = stage;
        peer->work_deadline_ms = clock_ms() + stage.left_ms;
    }
    return true;
}

static bool take_news(struct peer *peer, const struct news *news)
{
    if (news->rank >= peer->rank_count)
        return false;
    struct mailbox *mailbox = &peer->mailboxes[news->rank];
    if (news->is_record) {
        mailbox->record = news->record;
        peer->answered |= UINT64_C(1) << news->rank;
    } else {
        memcpy(mailbox->group_id, news->group_id, GROUP_ID_BYTES);
        peer->has_group_id |= UINT64_C(1) << news->rank;
    }
    return true;
}

/* A node speaks only for itself, whatever its frame says. */
static bool take_finding(struct lead *lead, uint32_t node, struct finding finding)
{
    struct peer *peer = &lead->peers[node];
    peer->failed |= !finding.advisory;
    finding.node = (int32_t)node;
    TEXT_SET(finding.host, "%s", peer->host);
    /* Before the roster closes the seat may still change hands, and only a node that gives up speaks. What it
     * could not test keeps it from being called healthy, but is nobody else's affair. */
    if (lead->closed && finding.reason != REASON_NOT_TESTED)
        lead_notify(lead, NOTICE_ECHO, finding);
    return ++peer->finding_count <= FINDINGS_TOLD;
}

static bool take_frame(struct lead *lead, uint32_t node, const struct frame *frame)
{
    struct peer *peer = &lead->peers[node];
    switch (frame->type) {
    case FRAME_RANK:
        return take_rank(peer, &frame->as.rank_summary);
    case FRAME_STAGE:
        return take_stage(lead, peer, frame->as.stage);
    case FRAME_FINDING:
        return take_finding(lead, node, frame->as.finding);
    case FRAME_NEWS:
        return take_news(peer, &frame->as.news);
    case FRAME_BEAT:
        peer->waiting_in_vain = frame->as.beat.waiting_in_vain;
        peer->burnt = frame->as.beat.burnt != 0;
        peer->health_read |= frame->as.beat.health_read != 0;
        return true;
    default:
        return false;
    }
}

static void serve_peer(struct lead *lead, uint32_t node)
{
    struct peer *peer = &lead->peers[node];
    struct frame frame;
    for (uint32_t i = 0; (i == 0 || link_has_frame(&peer->link)) && link_receive(&peer->link, &frame); i++) {
        peer->silent_beats = 0;
        peer->link.broken |= !take_frame(lead, node, &frame);
    }
    if (peer->link.broken && peer->link.fd >= 0)
        drop(lead, node, "its connection to node 0 has ended");
}

static void serve_stranger(struct run *run, struct stranger *stranger)
{
    struct frame frame;
    if (stranger->link.fd < 0)
        return;
    if (link_receive(&stranger->link, &frame)) {
        /* While we were frozen, one node may have knocked and given up several times. */
        const bool ours = !stranger->refused && frame.type == FRAME_HELLO &&
                          !link_is_abandoned(&stranger->link) &&
                          strcmp(frame.as.hello.job, run->lead->own.job) == 0;
        if (ours)
            roster_greet(run, stranger, &frame.as.hello);
        stranger->link.broken |= !ours;
    }
    if (stranger->link.broken)
        hang_up(run->lead, &stranger->link);
}

void lead_admit(struct lead *lead, int fd)
{
    /* A free place if there is one, so that a flood of short connections pushes nobody out. */
    uint32_t place = lead->next_stranger;
    for (uint32_t i = 0; i < STRANGER_LIMIT && lead->strangers[place].link.fd >= 0; i++)
        place = (place + 1) % STRANGER_LIMIT;
    lead->next_stranger = (place + 1) % STRANGER_LIMIT;
    hang_up(lead, &lead->strangers[place].link);
    lead->strangers[place] = (struct stranger){{.fd = fd}, clock_ms() + HELLO_LIMIT_MS, false};
    watch_fd(lead, EPOLL_CTL_ADD, fd, FIRST_STRANGER_TAG + place);
}

static void accept_strangers(struct lead *lead)
{
    for (int fd, count = 0; count < ACCEPTS_AT_ONCE &&
                            (fd = accept4(lead->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;
         count++)
        lead_admit(lead, fd);
}

bool peer_is_quiet(const struct peer *peer)
{
    return peer->link.fd >= 0 && peer->silent_beats >= QUIET_BEATS;
}

bool peer_is_sound(const struct peer *peer)
{
    return peer->has_joined && peer->stage.kind == STAGE_READY && peer->stage.sound_ranks != 0;
}

struct deadline lead_first_deadline(const struct run *run)
{
    struct deadline first = {0, run->work_deadline_ms};
    for (uint32_t node = 1; node < run->lead->node_count; node++) {
        const struct peer *peer = &run->lead->peers[node];
        if (peer_is_sound(peer) && peer->work_deadline_ms < first.at_ms)
            first = (struct deadline){node, peer->work_deadline_ms};
    }
    return first;
}

static void beat(struct run *run)
{
    struct lead *lead = run->lead;
    const int64_t least_left_ms = lead_first_deadline(run).at_ms - clock_ms();
    const uint32_t silence_limit = member_silence_limit(&run->options, least_left_ms);
    lead->beat_ms = clock_ms() + BEAT_PERIOD_MS;
    lead->has_quiet_peer = false;
    for (uint32_t node = 0; node < lead->node_count; node++) {
        struct peer *peer = &lead->peers[node];
        if (peer->link.fd >= 0 && ++peer->silent_beats > silence_limit)
            drop(lead, node, "it has gone silent");
        else if (!lead->concluded)
            link_send(&peer->link, FRAME_BEAT, &(struct beat){0});
        link_flush(&peer->link);
        lead->has_quiet_peer |= peer_is_quiet(peer);
    }
    for (uint32_t i = 0; i < STRANGER_LIMIT; i++) {
        if (clock_ms() >= lead->strangers[i].until_ms)
            hang_up(lead, &lead->strangers[i].link);
    }
    roster_mind_deadlines(run);
    roster_start_surveyed(run);
}

void lead_serve(struct run *run)
{
    struct lead *lead = run->lead;
    struct epoll_event events[EVENTS_AT_ONCE];
    const int count = epoll_wait(lead->events, events, EVENTS_AT_ONCE, 0);
    for (int i = 0; i < count; i++) {
        const uint32_t tag = events[i].data.u32;
        if (tag == LISTENER_TAG)
            accept_strangers(lead);
        else if (tag >= FIRST_STRANGER_TAG)
            serve_stranger(run, &lead->strangers[tag - FIRST_STRANGER_TAG]);
        else
            serve_peer(lead, tag);
    }
    roster_close_if_complete(run);
    if (clock_ms() >= lead->beat_ms)
        beat(run);
}

void lead_free(struct lead *lead)
{
    for (uint32_t node = 0; node < lead->node_count && lead->peers != NULL; node++)
        vacate(lead, &lead->peers[node]);
    for (uint32_t i = 0; i < STRANGER_LIMIT; i++)
        hang_up(lead, &lead->strangers[i].link);
    series_free(&lead->series);
    series_free(&lead->burn_series);
    close(lead->listener);
    close(lead->events);
    buffer_free(&lead->notices);
    free(lead->peers);
    free(lead);
}
