#include "common/readings.h"

#include "common/util.h"

#include <nvml.h>
#include <stddef.h>

#define X(id, name) #name,
const char *const reading_names[READING_COUNT] = {READINGS(X)};
#undef X

struct readings readings_unknown(void)
{
    struct readings readings;
    for (enum reading i = 0; i < READING_COUNT; i++)
        readings.values[i] = UNKNOWN;
    return readings;
}

void readings_update(struct readings *readings, const struct readings *newer)
{
    for (enum reading i = 0; i < READING_COUNT; i++)
        readings->values[i] = newer->values[i] >= 0 ? newer->values[i] : readings->values[i];
}

/* The software power cap is not among them: a healthy card under load sits at it. */
const char *slowdown_name(uint64_t causes)
{
    if (causes & nvmlClocksThrottleReasonHwPowerBrakeSlowdown)
        return "the power brake";
    if (causes & (nvmlClocksThrottleReasonHwThermalSlowdown | nvmlClocksThrottleReasonSwThermalSlowdown))
        return "thermal slowdown";
    return causes & nvmlClocksThrottleReasonHwSlowdown ? "hardware slowdown" : NULL;
}

const char *xid_meaning(uint64_t xid)
{
    static const char *const meanings[] = {
        [48] = "a double-bit ECC error",
        [64] = "a row could not be remapped",
        [74] = "an NVLink error",
        [XID_FALLEN_OFF] = "the GPU has fallen off the bus",
        [95] = "an uncontained memory error",
        [119] = "the GSP did not answer",
        [120] = "a GSP error",
        [140] = "an unrecovered ECC error",
    };
    return xid < COUNT_OF(meanings) ? meanings[xid] : NULL;
}

enum reason xid_reason(uint64_t xid)
{
    return xid == XID_FALLEN_OFF ? REASON_GPU_LOST : REASON_XID;
}
