/* Which machine this is. What cannot be read is "". */
#pragma once

#include <stdbool.h>

struct machine {
    char boot_id[40]; /* so that a report from before the last boot is not taken for this one's */
    char kernel[72];
    char vendor[72];
    char product[72];
    char serial[72]; /* only root may read it */
};

struct machine machine_read(void);

/* Whether the kernel shows any RDMA adapter. This asks no firmware, and so cannot block. */
bool machine_has_adapters(void);
