#include "common/host_text.h"

#include <stdlib.h>

/* Never the real /sys: the machine's own GPUs would be taken for missing ones. */
const char *host_root(void)
{
    const char *root = getenv("SIM_ROOT");
    return root != NULL ? root : "/dev/null";
}
