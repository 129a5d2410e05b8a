/* Feeds a file to the reader of ELF files and their GPU code, and holds it to its promises. */
#include "worker/libraries/library.h"

#include "common/text.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char path[32];
    const int fd = memfd_create("library", 0);
    if (write(fd, data, size) != (ssize_t)size)
        abort();
    TEXT_SET(path, "/proc/self/fd/%d", fd);
    const struct binary binary = binary_read(path, 90);
    close(fd);
    /* Only a whole file is said to lack the code, and then with what it has instead, in plain words. */
    if (strspn(binary.others, "abcdefghijklmnopqrstuvwxyz0123456789_ ") != strlen(binary.others) ||
        (binary.fit < FIT_UNKNOWN && (binary.flaw != NULL || binary.others[0] == '\0')))
        abort();
    return 0;
}
