#include "worker/log.h"

#include "common/text.h"
#include "common/util.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static off_t marked;

void log_mark(void)
{
    fflush(stdout);
    marked = lseek(STDOUT_FILENO, 0, SEEK_CUR);
}

bool log_find(const char *marker, char *out, size_t size)
{
    static char text[1 << 20];
    fflush(stdout);
    const off_t end = lseek(STDOUT_FILENO, 0, SEEK_CUR);
    const ssize_t got =
        pread(STDOUT_FILENO, text, sizeof text - 1, MAX(marked, end - (off_t)sizeof text + 1));
    const char *found = got > 0 ? memmem(text, (size_t)got, marker, strlen(marker)) : NULL;
    out[0] = '\0';
    if (found == NULL)
        return false;
    text[got] = '\0';
    found += strlen(marker);
    text_format(out, size, "%.*s", (int)strcspn(found, "\n"), found);
    return true;
}
