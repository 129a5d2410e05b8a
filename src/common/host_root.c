#include "common/host_text.h"

const char *host_root(void)
{
    return "";
}
