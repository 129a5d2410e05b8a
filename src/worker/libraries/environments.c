#include "worker/libraries/environments.h"

#include "common/util.h"
#include "worker/libraries/paths.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FILE_BYTES = 16384 };

enum choice { NAME, PREFIX, ROOT, PROJECT, FOLDER_FIRST, FOLDER_LAST, OTHER, CHOICE_COUNT };

struct request {
    char installation[PATH_MAX]; /* the folder above the manager's own */
    const char *values[CHOICE_COUNT];
    bool outside_project;
    bool prefers_active;
    char command[PATH_MAX]; /* its first word, or "" */
};

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value != NULL && value[0] != '\0' ? value : NULL;
}

static void put_first(const char *folder)
{
    char real[PATH_MAX];
    char *path;
    if (realpath(folder, real) != NULL && asprintf(&path, "%s:%s", real, getenv("PATH") ?: "") >= 0) {
        setenv("PATH", path, 1);
        free(path);
    }
}

/* Gives the nearest folder, from `start` upwards, that holds `name`. */
static bool find_above(const char *start, const char *name, char folder[static PATH_MAX])
{
    char path[PATH_MAX];
    for (bool more = realpath(start, folder) != NULL; more; paths_go_up(folder)) {
        TEXT_SET(path, "%s/%s", folder, name);
        if (paths_is_file(path)) {
            text_append(folder, PATH_MAX, "/");
            return true;
        }
        more = folder[0] != '\0';
    }
    return false;
}

/* The programs of the environment `name` in a folder, which may be NULL. */
static void add_below(struct paths *found, const char *folder, const char *middle, const char *name)
{
    if (folder != NULL && folder[0] != '\0')
        paths_add(found, folder, "%s%s/bin", middle, name);
}

static void find_conda(const struct request *request, struct paths *found)
{
    const char *name = request->values[PREFIX] ?: request->values[NAME];
    const char *root = request->values[ROOT];
    char text[FILE_BYTES];
    char list[PATH_MAX];
    struct paths folders = {0};
    if (name == NULL || strcmp(name, "base") == 0) {
        add_below(found, name == NULL ? variable("CONDA_PREFIX") ?: root : root, "", "");
        return;
    }
    if (request->values[PREFIX] != NULL || strchr(name, '/') != NULL) {
        add_below(found, name, "", "");
        return;
    }
    paths_add_variable(&folders, "CONDA_ENVS_PATH");
    for (uint32_t i = 0; i < folders.count; i++)
        add_below(found, folders.at[i], "", name);
    add_below(found, root, "envs/", name);
    add_below(found, request->installation, "envs/", name);
    add_below(found, variable("HOME"), ".conda/envs/", name);
    /* All of them list here what they make, wherever their settings have put it. */
    TEXT_SET(list, "%s/.conda/environments.txt", variable("HOME") ?: "");
    if (!paths_is_file(list) || !text_read_file(list, text, sizeof text))
        return;
    for (char *rest = text, *line; (line = strsep(&rest, "\r\n")) != NULL;)
        add_below(found, strcmp(basename(line), name) == 0 ? line : NULL, "", "");
}

static void find_uv(const struct request *request, struct paths *found)
{
    const char *own = variable("UV_PROJECT_ENVIRONMENT");
    const char *start = request->values[PROJECT] ?: variable("UV_PROJECT");
    char folder[PATH_MAX];
    start = start
                ?: paths_is_python_script(request->command) && paths_is_file(request->command)
                   ? request->command
                   : ".";
    /* The lock lies beside the environment, which in a workspace is above the project. */
    const bool in_a_project = !request->outside_project && (find_above(start, "uv.lock", folder) ||
                                                            find_above(start, "pyproject.toml", folder));
    if (!in_a_project || request->prefers_active)
        add_below(found, variable("VIRTUAL_ENV"), "", "");
    if (in_a_project)
        add_below(found, own != NULL && own[0] == '/' ? "/" : folder, "", own ?: ".venv");
    else if (find_above(".", ".venv/pyvenv.cfg", folder))
        add_below(found, folder, "", ".venv");
}

/* Of the chosen versions, the first that has the command. 3.12 stands for the newest 3.12.N. */
static void find_pyenv(const struct request *request, struct paths *found)
{
    const char *root = request->values[ROOT];
    char path[PATH_MAX];
    char text[FILE_BYTES] = "";
    if (find_above(variable("PYENV_DIR") ?: ".", ".python-version", path))
        TEXT_ADD(path, ".python-version");
    else
        TEXT_SET(path, "%s/version", root);
    if (variable("PYENV_VERSION") != NULL)
        TEXT_SET(text, "%s", variable("PYENV_VERSION"));
    else if (paths_is_file(path))
        text_read_file(path, text, sizeof text);
    for (char *rest = text, *line; (line = strsep(&rest, ":\r\n")) != NULL && found->count == 0;) {
        struct paths programs = {0};
        line = text_trim(line);
        const int length = (int)strcspn(line, " \t#");
        if (text_starts_with(line, "system"))
            break;
        if (length == 0)
            continue;
        paths_add(&programs, root, "versions/%.*s.*[0-9]/bin/%s", length, line, request->command);
        paths_add(&programs, root, "versions/%.*s/bin/%s", length, line, request->command);
        TEXT_SET(path, "%s", programs.count > 0 ? programs.at[programs.count - 1] : "");
        paths_go_up(path);
        paths_add(found, path, "%s", "");
    }
    /* Failing those it is the system's, which is the next on PATH behind the shims. */
    struct paths folders = {0};
    paths_add_variable(&folders, "PATH");
    for (uint32_t i = 0; i < folders.count; i++) {
        TEXT_SET(path, "%s/%s", folders.at[i], request->command);
        if (strstr(path, "/shims/") == NULL && paths_is_file(path))
            paths_add(found, folders.at[i], "%s", "");
    }
}

static const char uv_options[] =
    " --extra --no-extra --group --no-group --only-group --env-file -w --with --with-editable "
    "--with-requirements --package --index --default-index -i --index-url --extra-index-url -f "
    "--find-links --cache-dir -p --python --color --config-file ";

static const struct manager {
    const char *names;
    const char *verbs;
    const char *root_variable;
    void (*find)(const struct request *request, struct paths *found); /* folders of programs, best first */
    const char *options[CHOICE_COUNT];                                /* those that take a value */
} managers[] = {
    /* clang-format off */
    {" conda ", " run activate ", "", find_conda,
     {[NAME] = " -n --name ", [PREFIX] = " -p --prefix ", [FOLDER_LAST] = " --cwd "}},
    {" mamba micromamba ", " run activate ", "MAMBA_ROOT_PREFIX", find_conda,
     {[NAME] = " -n --name ", [PREFIX] = " -p --prefix ", [ROOT] = " -r --root-prefix ",
      [FOLDER_LAST] = " --cwd ", [OTHER] = " -a --attach -e --env --label "}},
    {" uv ", " run ", "", find_uv,
     {[PROJECT] = " --project ", [FOLDER_FIRST] = " --directory ", [OTHER] = uv_options}},
    {" pyenv ", " exec ", "PYENV_ROOT", find_pyenv, {NULL}},
    /* clang-format on */
};

/* Steps over the manager's own words. False if it is to do something else. */
static bool read_request(const struct manager *manager, char **rest, struct request *request)
{
    const char *verb = NULL;
    while (*rest != NULL && (verb == NULL || strchr("-\n", **rest) != NULL)) {
        char *value = strsep(rest, "\n");
        const char *word = strsep(&value, "=");
        verb = word[0] != '-' && word[0] != '\0' ? word : verb;
        if (verb != NULL && !paths_is_among(verb, manager->verbs))
            return false;
        request->outside_project |= strcmp(word, "--no-project") == 0;
        request->prefers_active |= strcmp(word, "--active") == 0;
        for (enum choice choice = 0; choice < CHOICE_COUNT; choice++) {
            if (paths_is_among(word, manager->options[choice] ?: ""))
                request->values[choice] = value ?: strsep(rest, "\n");
        }
    }
    TEXT_SET(request->command, "%.*s", (int)strcspn(*rest ?: "", "\n"), *rest ?: "");
    if (verb != NULL && strcmp(verb, "activate") == 0 && request->values[NAME] == NULL)
        request->values[NAME] = request->command[0] != '\0' ? request->command : "base";
    return verb != NULL;
}

static void enter(const struct manager *manager, const char *word, struct request *request)
{
    char program[PATH_MAX];
    struct paths found = {0};
    paths_find_program(word, program);
    if (realpath(program, request->installation) == NULL)
        request->installation[0] = '\0';
    paths_go_up(request->installation);
    paths_go_up(request->installation);
    request->values[ROOT] = request->values[ROOT] ?: variable(manager->root_variable) ?: request->installation;
    paths_enter(request->values[FOLDER_FIRST]);
    manager->find(request, &found);
    if (found.count > 0)
        put_first(found.at[0]);
    else
        printf("libraries: cannot find the environment that %s would choose\n", word);
    paths_enter(request->values[FOLDER_LAST]);
}

bool environments_enter(const char *word, char **rest)
{
    FOR_EACH (manager, &managers[0], *rest != NULL ? COUNT_OF(managers) : 0) {
        struct request request = {0};
        char words[FILE_BYTES]; /* a copy, since the word may be only a job's name */
        char *after = words;
        TEXT_SET(words, "%s", *rest);
        if (paths_is_among(word, manager->names) && read_request(manager, &after, &request)) {
            enter(manager, word, &request);
            *rest = after != NULL ? *rest + (after - words) : NULL;
            return true;
        }
    }
    return false;
}

void environments_source(const char *script, const char *argument)
{
    char path[PATH_MAX];
    if (paths_is_among(script, " activate conda conda.sh ") && realpath(script, path) != NULL) {
        paths_go_up(path);
        TEXT_ADD(path, "%s", paths_is_among(script, " conda.sh ") ? "/../../condabin" : "");
        put_first(path);
    }
    if (paths_is_among(script, " activate ") && argument != NULL && argument[0] != '\0')
        enter(&managers[0], script, &(struct request){.values[NAME] = argument});
}
