/* Numeric IPv4 and IPv6 addresses. Nothing here looks a name up. */
#pragma once

#include "common/protocol.h"

#include <netinet/in.h>

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

bool address_parse(const char *text, uint16_t port, union address *address);

/* An IPv4 address that came through an IPv6 socket is shown as IPv4. */
void address_format(const struct sockaddr *address, char text[static ADDRESS_BYTES]);

bool address_is_loopback(const char *text);

/* Our end of a socket. Returns its port. */
uint16_t address_of_socket(int fd, char text[static ADDRESS_BYTES]);

/* A non-blocking TCP socket, or -1. */
int address_open_socket(const union address *address);

/* The result of a non-blocking connect, as errno. */
int address_connect_error(int fd);
