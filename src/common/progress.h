/* The page in which a worker shows where it is. The supervisor can read it when the worker no longer
 * speaks, because it is stuck or dead. */
#pragma once

#include "common/protocol.h"

#include <stdatomic.h>

struct progress {
    _Atomic uint64_t beats;    /* grows with every vendor call; 0 until the worker's own code runs */
    _Atomic uint32_t entered;  /* collectives begun on the current communicator, its start included */
    _Atomic uint32_t finished; /* of those, the ones known to be complete */
    _Atomic uint32_t starting; /* 1 in a call that starts a library, which may take long; 2 for twice that */
    uint32_t for_a_gpu;        /* set by the supervisor: start the driver without waiting for a step */
    char call[CALL_BYTES];
    char crashed_call[CALL_BYTES]; /* if the fatal signal has struck a thread in the background */
};
