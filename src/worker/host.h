/* Facts from /sys and /proc. They explain a failure; their absence fails nothing. */
#pragma once

#include "common/protocol.h"

struct host_facts {
    bool bus_readable;
    uint32_t gpu_count;
    struct {
        char pci[24];
        char driver[24]; /* the kernel driver bound to it, or "" */
    } gpus[RANK_LIMIT];
    char module_version[32]; /* of the nvidia kernel module, or "" */
    uint32_t rdma_active;
    char rdma_down[160]; /* the ports that are not */
};

/* The folder that holds sys and proc. A file of its own, because the simulator links another. */
const char *host_root(void);

/* Call this before the driver, which can load modules and so change the facts. */
void host_read(struct host_facts *facts);

/* Moves this process to the CPUs nearest a PCI device, within those that it is allowed. */
void host_move_near(const char *pci);
