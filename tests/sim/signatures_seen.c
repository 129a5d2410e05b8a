/* Stands before the judge's matcher, and marks each row that fits in the file that SIM_SIGNATURES_FILE names.
 * The file is mapped at the start, so that a test's limits on files do not get in the way. */
#include "supervisor/judge/signatures.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

uint32_t real_find(const struct sighting *seen) __asm__("__real_signature_find");
uint32_t marking_find(const struct sighting *seen) __asm__("__wrap_signature_find");

static uint8_t *marks = MAP_FAILED;

__attribute__((constructor)) static void map_marks(void)
{
    const char *path = getenv("SIM_SIGNATURES_FILE");
    const int fd = path != NULL ? open(path, O_RDWR) : -1;
    if (fd < 0)
        return;
    marks = mmap(NULL, signature_count, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}

uint32_t marking_find(const struct sighting *seen)
{
    const uint32_t cause = real_find(seen);
    if (marks != MAP_FAILED)
        marks[cause] = 1;
    return cause;
}
