#include "worker/libraries/python.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { FILE_BYTES = 8192 };

/* A folder of packages, and those that the plain lines of its .pth files name. */
static void add_site(struct paths *sites, const char *prefix, const char *lib, const char *python,
                     const char *packages)
{
    struct paths found = {0};
    paths_add(&found, prefix, "%s/%s/%s", lib, python, packages);
    for (uint32_t i = 0; i < found.count; i++) {
        struct paths lists = {0};
        char text[FILE_BYTES];
        paths_add(sites, found.at[i], "%s", "");
        paths_add(&lists, found.at[i], "*.pth");
        for (uint32_t n = 0; n < lists.count; n++) {
            if (!paths_is_file(lists.at[n]) || !text_read_file(lists.at[n], text, sizeof text))
                continue;
            for (char *rest = text, *line; (line = strsep(&rest, "\r\n")) != NULL;) {
                if (line[0] != '\0')
                    paths_add(sites, line[0] == '/' ? line : found.at[i], "%s", line[0] == '/' ? "" : line);
            }
        }
    }
}

/* Reads the pyvenv.cfg above the program, which Python looks for before it follows any link. True if the
 * packages of the user and of the base installation count too. */
static bool add_venv(const char *program, const char *python, char base[static PATH_MAX], struct paths *sites)
{
    char prefix[PATH_MAX];
    char path[PATH_MAX];
    char text[FILE_BYTES];
    bool shares = true;
    TEXT_SET(prefix, "%s", program);
    paths_go_up(prefix);
    TEXT_ADD(prefix, "/..");
    TEXT_SET(path, "%s/pyvenv.cfg", prefix);
    if (!paths_is_file(path) || !text_read_file(path, text, sizeof text))
        return true;
    add_site(sites, prefix, "lib*", python, "site-packages");
    for (char *rest = text, *value; (value = strsep(&rest, "\n")) != NULL;) {
        const char *key = text_trim(strsep(&value, "="));
        if (value != NULL && strcmp(key, "include-system-site-packages") == 0)
            shares = strcasecmp(text_trim(value), "true") == 0;
        else if (value != NULL && strcmp(key, "home") == 0)
            text_format(base, PATH_MAX, "%s/..", text_trim(value));
    }
    return shares;
}

void python_add_folders(const char *program, struct paths *sites)
{
    char base[PATH_MAX];
    char python[NAME_MAX + 1];
    if (realpath(program, base) == NULL || !text_starts_with(basename(base), "python"))
        return;
    TEXT_SET(python, "%s", strchr(basename(base), '.') != NULL ? basename(base) : "python3.*");
    paths_go_up(base);
    paths_go_up(base);
    paths_add_variable(sites, "PYTHONPATH");
    if (!add_venv(program, python, base, sites))
        return;
    const char *user = getenv("PYTHONUSERBASE");
    const char *home = getenv("HOME");
    if (getenv("PYTHONNOUSERSITE") == NULL && (user != NULL || home != NULL))
        add_site(sites, user != NULL ? user : home, user != NULL ? "lib" : ".local/lib", python,
                 "site-packages");
    const uint32_t before = sites->count;
    add_site(sites, base, "local/lib", python, "dist-packages");
    add_site(sites, base, "lib", "python3", "dist-packages");
    if (sites->count == before) /* not Debian's; Red Hat's pip installs here */
        add_site(sites, base, "local/lib*", python, "site-packages");
    add_site(sites, base, "lib*", python, "site-packages");
}
