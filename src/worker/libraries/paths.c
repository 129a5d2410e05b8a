#include "worker/libraries/paths.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* glob() would read the folder's own name as a pattern too, and needs glibc 2.27. */
static void add_matches(struct paths *paths, const char *folder, const char *pattern)
{
    struct stat status;
    if (pattern[0] == '\0') {
        char *copy = paths->count < PATH_LIMIT && lstat(folder, &status) == 0 ? strdup(folder) : NULL;
        if (copy != NULL)
            paths->at[paths->count++] = copy;
        return;
    }
    char part[NAME_MAX + 1];
    char path[PATH_MAX];
    const size_t length = strcspn(pattern, "/");
    const char *rest = pattern + length + (pattern[length] == '/');
    TEXT_SET(part, "%.*s", (int)length, pattern);
    if (strpbrk(part, "*[") == NULL) {
        TEXT_SET(path, "%s/%s", folder, part);
        add_matches(paths, path, rest);
        return;
    }
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, NULL, versionsort);
    for (int i = 0; i < count; i++) {
        TEXT_SET(path, "%s/%s", folder, entries[i]->d_name);
        if (fnmatch(part, entries[i]->d_name, FNM_PERIOD) == 0)
            add_matches(paths, path, rest);
        free(entries[i]);
    }
    free(entries);
}

void paths_add(struct paths *paths, const char *folder, const char *pattern, ...)
{
    char text[PATH_MAX];
    TEXT_SET_FROM(text, pattern);
    add_matches(paths, folder, text);
}

void paths_add_variable(struct paths *paths, const char *name)
{
    const char *value = getenv(name);
    char *copy = value != NULL && value[0] != '\0' ? strdup(value) : NULL;
    for (char *rest = copy, *folder; (folder = strsep(&rest, ":")) != NULL;)
        add_matches(paths, folder[0] != '\0' ? folder : ".", "");
    free(copy);
}

bool paths_is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

void paths_go_up(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash != NULL)
        *slash = '\0';
}

bool paths_is_program(const char *path)
{
    return paths_is_file(path) && access(path, X_OK) == 0;
}

bool paths_is_python_script(const char *path)
{
    return strcmp(strrchr(path, '.') ?: "", ".py") == 0;
}

void paths_find_program(const char *word, char program[static PATH_MAX])
{
    text_format(program, PATH_MAX, "%s", word);
    if (strchr(word, '/') != NULL)
        return;
    for (const char *at = getenv("PATH") ?: ""; *at != '\0'; at += *at == ':') {
        const int length = (int)strcspn(at, ":");
        text_format(program, PATH_MAX, "%.*s%s/%s", length, at, length == 0 ? "." : "", word);
        if (paths_is_program(program))
            return;
        at += length;
    }
    program[0] = '\0';
}

bool paths_is_among(const char *word, const char *names)
{
    char padded[NAME_MAX + 3];
    TEXT_SET(padded, " %s ", basename(word));
    return strstr(names, padded) != NULL;
}

void paths_enter(const char *folder)
{
    if (folder != NULL && chdir(folder) != 0)
        printf("libraries: cannot follow the command into '%s'\n", folder);
}
