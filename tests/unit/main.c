/* Runs the named case, or lists them all. */
#include "tests/unit/unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void unit_expect(bool holds, const char *text, const char *file, int32_t line)
{
    if (!holds) {
        fprintf(stderr, "%s:%d: expected %s\n", file, line, text);
        abort();
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
#define X(name) {#name, test_##name},
        UNIT_CASES(X)
#undef X
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        if (argc == 1) {
            puts(cases[i].name);
        } else if (strcmp(argv[1], cases[i].name) == 0) {
            cases[i].run();
            return 0;
        }
    }
    return argc == 1 ? 0 : 1;
}
