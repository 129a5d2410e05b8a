#include "tests/sim/linked/star.h"

#include <ifaddrs.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LISTENER_AT = 64 };

static bool find_address(struct sockaddr_storage *address)
{
    const char *name = getenv("NCCL_SOCKET_IFNAME");
    const char *wanted_family = getenv("NCCL_SOCKET_FAMILY");
    const bool wants_v6 = wanted_family != NULL && strcmp(wanted_family, "AF_INET6") == 0;
    struct ifaddrs *list;
    if (name == NULL || getifaddrs(&list) != 0)
        return false;
    for (const struct ifaddrs *at = list; at != NULL && address->ss_family == 0; at = at->ifa_next) {
        const int family = at->ifa_addr != NULL ? at->ifa_addr->sa_family : 0;
        if ((family == AF_INET6 ? wants_v6 : family == AF_INET && !wants_v6) &&
            strstr(name, at->ifa_name) != NULL)
            memcpy(address, at->ifa_addr,
                   family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6));
    }
    freeifaddrs(list);
    return address->ss_family != 0;
}

/* The id also holds the listener, for the process that made it. */
bool star_listen(ncclUniqueId *id)
{
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    if (!find_address(&address))
        return false;
    const int listener = socket(address.ss_family, SOCK_STREAM, 0);
    const bool listening = bind(listener, (struct sockaddr *)&address, length) == 0 &&
                           listen(listener, 4096) == 0 &&
                           getsockname(listener, (struct sockaddr *)&address, &length) == 0;
    memcpy(id, &address, sizeof *id);
    memcpy(id->internal + LISTENER_AT, &listener, sizeof listener);
    return listening;
}

static bool put(int fd, const void *bytes, size_t size)
{
    return send(fd, bytes, size, MSG_NOSIGNAL) == (ssize_t)size;
}

static bool get(int fd, void *bytes, size_t size)
{
    return recv(fd, bytes, size, MSG_WAITALL) == (ssize_t)size;
}

static int without_delay(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

bool star_connect(struct star *star, const ncclUniqueId *id, uint32_t size, uint32_t rank)
{
    struct sockaddr_storage address;
    int listener;
    memcpy(&address, id, sizeof address);
    memcpy(&listener, id->internal + LISTENER_AT, sizeof listener);
    *star = (struct star){size, rank, calloc(size, sizeof(int))};
    if (rank != 0) {
        star->fds[0] = without_delay(socket(address.ss_family, SOCK_STREAM, 0));
        return connect(star->fds[0], (struct sockaddr *)&address, sizeof address) == 0 &&
               put(star->fds[0], &rank, sizeof rank);
    }
    for (uint32_t joined = 1, peer; joined < size; joined++) {
        const int fd = without_delay(accept(listener, NULL, NULL));
        if (!get(fd, &peer, sizeof peer) || peer == 0 || peer >= size || star->fds[peer] != 0)
            return false;
        star->fds[peer] = fd;
    }
    return close(listener) == 0;
}

void star_close(struct star *star)
{
    for (uint32_t i = 0; i < star->size; i++) {
        if (star->fds[i] > 0)
            close(star->fds[i]);
    }
    free(star->fds);
    *star = (struct star){0};
}

bool star_gather(const struct star *star, const void *own, size_t bytes, void *all)
{
    if (star->rank != 0)
        return put(star->fds[0], own, bytes);
    memcpy(all, own, bytes);
    for (uint32_t peer = 1; peer < star->size; peer++) {
        if (!get(star->fds[peer], (char *)all + peer * bytes, bytes))
            return false;
    }
    return true;
}

bool star_scatter(const struct star *star, const void *all, size_t stride, size_t bytes, void *own)
{
    if (star->rank != 0)
        return get(star->fds[0], own, bytes);
    for (uint32_t peer = 1; peer < star->size; peer++) {
        if (!put(star->fds[peer], (const char *)all + peer * stride, bytes))
            return false;
    }
    memmove(own, all, bytes);
    return true;
}
