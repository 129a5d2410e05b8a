#include "worker/libraries/search.h"

#include "common/util.h"
#include "worker/libraries/child.h"
#include "worker/libraries/command.h"
#include "worker/libraries/python.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <stdlib.h>
#include <string.h>

#define TORCH "libtorch_cuda.so"

enum { NEWEST_MAJOR = 15, OLDEST_MAJOR = 11, SETTING_BYTES = 1 << 16 };

/* A program that links to none of them leaves their versions open, so the newest in a folder is taken. */
static const char *look_in(const char *folder, enum library_kind kind)
{
    static const char *const endings[] = {".so.[0-9][0-9]", ".so.[0-9]", ".so.*[0-9]", ".so"};
    struct paths files = {0};
    for (uint32_t i = 0; i < COUNT_OF(endings) && files.count == 0; i++)
        paths_add(&files, folder, "lib%s%s", library_names[kind], endings[i]);
    return files.count > 0 ? files.at[files.count - 1] : NULL;
}

/* The first copy of each library is the one; with `hides`, later ones are noted. */
static void offer(struct search *search, enum library_kind kind, const char *path, bool hides)
{
    if (search->found[kind].path[0] == '\0')
        library_set_path(&search->found[kind], kind, path);
    else if (hides)
        paths_add(&search->hidden[kind], path, "%s", "");
}

static bool offer_folders(struct search *search, const struct paths *folders, const bool hides[LIBRARY_COUNT])
{
    bool any = false;
    for (uint32_t i = 0; i < folders->count; i++) {
        for (enum library_kind kind = 0; kind < LIBRARY_COUNT; kind++) {
            const char *path = look_in(folders->at[i], kind);
            if (path != NULL)
                offer(search, kind, path, hides[kind]);
            any |= path != NULL;
        }
    }
    return any;
}

static void search_folders(struct task *task, struct search *search)
{
    char list[TEXT_BYTES];
    TEXT_SET(list, "%s", task->step->libs);
    for (char *rest = list, *word; (word = strsep(&rest, ",")) != NULL && !task->stopped;) {
        char folder[PATH_MAX];
        struct paths folders = {0};
        const char *home = getenv("HOME");
        word = text_trim(word);
        if (word[0] == '\0')
            continue;
        /* A shell leaves ~ alone after a comma. */
        const bool at_home = home != NULL && text_starts_with(word, "~/");
        TEXT_SET(folder, "%s%s", at_home ? home : "", word + at_home);
        DIR *opened = opendir(folder);
        if (opened == NULL) {
            task_stop(task, REASON_LIBRARY_MISSING, 0, "the folder %s cannot be opened: %s", folder,
                      strerror(errno));
            return;
        }
        closedir(opened);
        paths_add(&folders, folder, "%s", "");
        paths_add(&folders, folder, "lib64");
        paths_add(&folders, folder, "lib");
        if (!offer_folders(search, &folders, (const bool[]){true, true, true, true}))
            task_stop(task, REASON_LIBRARY_MISSING, 0, "%s holds no libcudart, libcublas or libnccl", folder);
    }
}

struct listing {
    char paths[LIBRARY_COUNT][PATH_MAX];
    bool by_name;                 /* one of them was searched for, and not preloaded by its path */
    char missing[NAME_MAX + 1];   /* one that is needed and not found */
    char complaint[DETAIL_BYTES]; /* why the loader gave up */
};

/* The loader's lines are "NAME => PATH (ADDRESS)", "NAME => not found" and "PATH (ADDRESS)". */
static struct listing ask_loader(struct task *task, const char *object, char *const *settings)
{
    static const char fatal[] = "error while loading shared libraries: ";
    static const char ignored[] = "cannot be preloaded (";
    struct listing listing = {0};
    struct child loader = child_start_loader(task, object, settings);
    for (char *line; (line = child_line(&loader)) != NULL;) {
        if (strstr(line, fatal) != NULL)
            TEXT_SET(listing.complaint, "%s", strstr(line, fatal) + strlen(fatal));
        else if (strstr(line, TORCH) != NULL && strstr(line, ignored) != NULL)
            TEXT_SET(listing.complaint, "%.*s", (int)strcspn(strstr(line, ignored) + strlen(ignored), ")"),
                     strstr(line, ignored) + strlen(ignored));
        char *arrow = strstr(line, " => ");
        char *address = strstr(line, " (0x");
        if (arrow != NULL)
            *arrow = '\0';
        if (address != NULL)
            *address = '\0';
        const enum library_kind kind = library_kind_of(line);
        if (kind == LIBRARY_COUNT || (arrow == NULL && address == NULL) || listing.paths[kind][0] != '\0')
            continue;
        listing.by_name |= arrow != NULL || line[0] != '/';
        if (address == NULL)
            TEXT_SET(listing.missing, "%s", line);
        else
            TEXT_SET(listing.paths[kind], "%s", arrow != NULL ? arrow + 4 : line);
    }
    return listing;
}

/* A preload is searched like a module that the program opens: through its own run path, then through the
 * program's, on which conda's PyTorch relies. LD_PRELOAD cannot quote, so an odd folder goes by a descriptor.
 */
static void name_torch(const char *folder, char setting[static PATH_MAX])
{
    if (strpbrk(folder, " :") == NULL)
        text_append(setting, PATH_MAX, "%s/" TORCH, folder);
    else
        text_append(setting, PATH_MAX, "/proc/self/fd/%d/" TORCH, open(folder, O_PATH));
}

/* True if `object` links to any of them, directly or through other libraries. `torch` is a folder, or NULL.
 */
static bool search_needs(struct task *task, struct search *search, const char *object, const char *torch,
                         const struct paths *wheels)
{
    static char with[SETTING_BYTES] = "LD_LIBRARY_PATH=";
    static char without[SETTING_BYTES] = "LD_LIBRARY_PATH=";
    static char preloads[SETTING_BYTES];
    char module[PATH_MAX] = "";
    char only_module[PATH_MAX];
    char user[PATH_MAX];
    struct paths folders = {0};
    paths_add_variable(&folders, "LD_LIBRARY_PATH");
    /* PyTorch turns to pip's folders where its own run path fails it. */
    for (uint32_t i = 0; i < wheels->count; i++)
        TEXT_ADD(without, "%s%s", i > 0 ? ":" : "", wheels->at[i]);
    const char *own = getenv("LD_LIBRARY_PATH");
    own = own != NULL ? own : "";
    TEXT_ADD(with, "%s%s%s", own, own[0] != '\0' && wheels->count > 0 ? ":" : "", strchr(without, '=') + 1);
    if (torch != NULL)
        name_torch(torch, module);
    TEXT_SET(user, "%s%s", torch ?: object, torch != NULL ? "/" TORCH : "");
    TEXT_SET(preloads, "LD_PRELOAD=%s %s", getenv("LD_PRELOAD") ?: "", module);
    TEXT_SET(only_module, "LD_PRELOAD=%s", module);
    search->settings[0] = with;
    search->settings[1] = preloads;

    const struct listing real = ask_loader(task, object, (char *[]){with, preloads, NULL});
    const struct listing plain = ask_loader(task, object, (char *[]){without, only_module, NULL});
    for (enum library_kind kind = 0; kind < LIBRARY_COUNT; kind++) {
        if (real.paths[kind][0] == '\0')
            continue;
        offer(search, kind, real.paths[kind], false);
        if (strcmp(plain.paths[kind], real.paths[kind]) == 0)
            continue;
        if (plain.paths[kind][0] != '\0')
            offer(search, kind, plain.paths[kind], true);
        for (uint32_t i = 0; i < folders.count; i++)
            paths_add(&search->hidden[kind], folders.at[i], "%s", basename(real.paths[kind]));
    }
    if (real.complaint[0] != '\0')
        task_stop(task, REASON_LIBRARY_BROKEN, 0, "%s cannot be loaded: %s", user, real.complaint);
    else if (real.missing[0] != '\0')
        task_stop(task, REASON_LIBRARY_MISSING, 0, "%s needs %s, which the loader does not find", user,
                  real.missing);
    return real.by_name || plain.by_name;
}

/* What dlopen would give the program: pip's copies; else for each library conda's, one on LD_LIBRARY_PATH or
 * the loader's own choice. */
static void search_unlinked(struct task *task, struct search *search, const char *object,
                            const struct paths *wheels, const struct paths *conda)
{
    bool hides[LIBRARY_COUNT];
    char preload[1024] = "LD_PRELOAD=libnccl.so.2";
    struct paths folders = {0};
    for (enum library_kind kind = 0; kind < LIBRARY_COUNT; kind++)
        hides[kind] = search->found[kind].path[0] != '\0';
    if (offer_folders(search, wheels, hides))
        return;
    offer_folders(search, conda, hides);
    for (enum library_kind kind = 0; kind < LIBRARY_COUNT; kind++)
        hides[kind] |= search->found[kind].path[0] == '\0';
    paths_add_variable(&folders, "LD_LIBRARY_PATH");
    offer_folders(search, &folders, hides);
    /* The loader passes over a preload that it does not find. */
    for (uint32_t major = NEWEST_MAJOR; major >= OLDEST_MAJOR; major--)
        TEXT_ADD(preload, " libcudart.so.%u%s libcublasLt.so.%u libcublas.so.%u", major,
                 major == 11 ? ".0" : "", major, major);
    const struct listing listing = ask_loader(task, object, (char *[]){"LD_LIBRARY_PATH=", preload, NULL});
    for (enum library_kind kind = 0; kind < LIBRARY_COUNT; kind++) {
        if (listing.paths[kind][0] != '\0')
            offer(search, kind, listing.paths[kind], hides[kind]);
    }
}

static void search_command(struct task *task, struct search *search)
{
    char program[PATH_MAX];
    char object[PATH_MAX];
    char folder[PATH_MAX];
    struct paths sites = {0};
    struct paths wheels = {0};
    struct paths conda = {0};
    struct paths torch = {0};
    command_find_program(task->step->command, program);
    python_add_folders(program, &sites);
    for (uint32_t i = 0; i < sites.count; i++) {
        paths_add(&torch, sites.at[i], "torch/lib/" TORCH);
        paths_add(&wheels, sites.at[i], "nvidia/*/lib");
        paths_add(&wheels, sites.at[i], "torch/lib");
        paths_add(&conda, sites.at[i], "../../../conda-meta/../lib");
    }
    TEXT_SET(folder, "%s", torch.count > 0 ? torch.at[0] : "");
    paths_go_up(folder);
    /* $ORIGIN is beside a program's real file, but beside the name that a library was opened by. */
    Dl_info libc = {.dli_fname = ""};
    if (realpath(program, object) == NULL || !binary_read(object, 0).uses_loader) {
        dladdr((void *)gnu_get_libc_version, &libc); /* The loader needs something to list. */
        TEXT_SET(object, "%s", libc.dli_fname);
    }
    printf("libraries: the command runs '%s', with %u folders of packages; listing %s\n", program,
           sites.count, torch.count > 0 ? torch.at[0] : object);
    if (search_needs(task, search, object, torch.count > 0 ? folder : NULL, &wheels))
        TEXT_SET(search->program, "%s", object);
    else if (!task->stopped)
        search_unlinked(task, search, object, &wheels, &conda);
}

void search_libraries(struct task *task, struct search *search)
{
    task_enter_start(task, "the search for libraries");
    if (strcmp(task->step->libs, "auto") == 0)
        search_command(task, search);
    else
        search_folders(task, search);
}
