#include "worker/host.h"

const char *host_root(void)
{
    return "";
}
