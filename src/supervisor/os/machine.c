#include "supervisor/os/machine.h"

#include "common/host_text.h"

#include <dirent.h>
#include <limits.h>
#include <sys/utsname.h>

static void read_firmware(char *out, size_t size, const char *name)
{
    char text[128];
    host_read_file(text, sizeof text, "/sys/class/dmi/id/%s", name);
    text_format(out, size, "%s", text_trim(text));
}

struct machine machine_read(void)
{
    struct machine machine = {0};
    struct utsname system;
    text_read_file("/proc/sys/kernel/random/boot_id", machine.boot_id, sizeof machine.boot_id);
    text_trim(machine.boot_id);
    if (uname(&system) == 0)
        TEXT_SET(machine.kernel, "%s", system.release);
    read_firmware(machine.vendor, sizeof machine.vendor, "sys_vendor");
    read_firmware(machine.product, sizeof machine.product, "product_name");
    read_firmware(machine.serial, sizeof machine.serial, "product_serial");
    return machine;
}

bool machine_has_adapters(void)
{
    char path[PATH_MAX];
    bool any = false;
    TEXT_SET(path, "%s/sys/class/infiniband", host_root());
    DIR *folder = opendir(path);
    if (folder == NULL)
        return false;
    for (const struct dirent *entry; !any && (entry = readdir(folder)) != NULL;)
        any = entry->d_name[0] != '.';
    closedir(folder);
    return any;
}
