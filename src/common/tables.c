#include "common/battery.h"
#include "common/readings.h"

#define X(id, name, exit_code) {name, exit_code},
const struct status_info statuses[STATUS_COUNT] = {STATUSES(X)};
#undef X

#define X(id, name, status, traits, remedy) {name, STATUS_##status, traits, remedy},
const struct reason_info reasons[REASON_COUNT] = {REASONS(X)};
#undef X

#define X(id, name, family, traits, slow, proves) {#name, family, traits, REASON_##slow, proves},
const struct check_info checks[CHECK_COUNT] = {CHECKS(X)};
#undef X

#define X(id, name, check, kind, label, unit) {name, CHECK_##check, KIND_##kind, label, unit},
const struct metric_info metrics[METRIC_COUNT] = {METRICS(X)};
#undef X

#define X(id, name) #name,
const char *const reading_names[READING_COUNT] = {READINGS(X)};
#undef X

int32_t reason_exit_code(enum reason reason)
{
    if (reason == REASON_COMMAND_NOT_FOUND || reason == REASON_COMMAND_NOT_RUNNABLE)
        return reason == REASON_COMMAND_NOT_FOUND ? 127 : 126;
    return statuses[reasons[reason].status].exit_code;
}
