/* The work for verbs_loopback. */
#pragma once

#include "worker/vendor/verbs.h"

/* Writes and reads a little host memory, and needs no GPU. */
void loopback_try(struct loop *loop);

/* Times large writes, in the open GPU's memory if the port is near it and can reach it. The record's
 * transport says which memory it was. */
void loopback_time(struct loop *loop);
