#include "worker/libraries/command.h"

#include "common/util.h"
#include "worker/libraries/environments.h"
#include "worker/libraries/paths.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { SCRIPT_BYTES = 8192, HOP_LIMIT = 12 };

/* Turns a shell's next command into words, and gives the text after it. It knows quotes, and expands nothing.
 */
static const char *split_command(const char *text, char words[static SCRIPT_BYTES])
{
    size_t length = 0;
    text += strspn(text, " \t");
    if (*text == '#')
        text = strchrnul(text, '\n');
    for (char quote = '\0'; *text != '\0' && *text != '\n' && length < SCRIPT_BYTES - 1; text++) {
        if (*text == quote)
            quote = '\0';
        else if (quote == '\0' && (*text == '"' || *text == '\''))
            quote = *text;
        else if (quote == '\0' && strchr(";&|", *text) != NULL)
            break;
        else
            words[length++] = (char)(quote == '\0' && isspace((unsigned char)*text) ? '\n' : *text);
    }
    words[length] = '\0';
    return text + (*text != '\0');
}

static void take_setting(const char *name, const char *value)
{
    static const char *const prefixes[] = {"LD_",    "PYTHON", "PYENV_",     "CONDA_",
                                           "MAMBA_", "UV_",    "VIRTUAL_ENV"};
    bool matters = strcmp(name, "PATH") == 0;
    FOR_EACH (prefix, &prefixes[0], COUNT_OF(prefixes))
        matters |= text_starts_with(name, *prefix);
    if (matters && strchr(value, '$') == NULL)
        setenv(name, value, 1);
}

/* Steps over settings, and over programs that only start the next one, with their options. */
static const char *first_real_word(char **rest)
{
    static const char starters[] =
        " exec export env time nice nohup timeout taskset numactl stdbuf setsid ionice "
        "chrt tini dumb-init gosu srun mpirun ";
    char program[PATH_MAX];
    bool is_started = false;
    bool is_managed = false; /* uv runs a script or a module with the environment's Python */
    for (char *word; (word = strsep(rest, "\n")) != NULL;) {
        char *value = strchr(word, '=');
        if (value != NULL && value < strchrnul(word, '/')) {
            *value = '\0';
            take_setting(word, value + 1);
        } else if (paths_is_among(word, starters)) {
            is_started = true;
            is_managed = false;
        } else if (environments_enter(word, rest)) {
            is_managed = true;
        } else if (word[0] != '\0' && word[0] != '-') {
            paths_find_program(word, program);
            const bool runs = word[0] == '$' || paths_is_program(program);
            if (is_managed && (!runs || strcmp(strrchr(word, '.') ?: "", ".py") == 0))
                return "python3";
            if (!is_started || runs)
                return word;
        }
    }
    return NULL;
}

/* Carries out `export`, `cd` and the activation of an environment, if the command is one of them. */
static bool prepare(char *words)
{
    char *rest = words;
    if (text_starts_with(words, "cd\n")) {
        strsep(&rest, "\n");
        paths_enter(strsep(&rest, "\n"));
    } else if (text_starts_with(words, ".\n") || text_starts_with(words, "source\n")) {
        strsep(&rest, "\n");
        const char *script = strsep(&rest, "\n");
        environments_source(script, strsep(&rest, "\n"));
    } else if (text_starts_with(words, "export\n") ||
               text_starts_with(strchrnul(words, '\n'), "\nactivate")) {
        first_real_word(&rest);
    } else {
        return false;
    }
    return true;
}

/* How likely a script's command is the job. pip writes an `exec` too, where a shebang would be too long. */
static uint32_t weight_of(const char *words)
{
    if (text_starts_with(words, "exec\n") && strchr("012<>", words[strlen("exec\n")]) == NULL)
        return 4;
    if (strstr(words, "python") != NULL || strstr(words, ".py") != NULL || text_starts_with(words, "$@"))
        return 3;
    return memchr(words, '/', strcspn(words, "=\n")) != NULL ? 2 : words[0] != '\0';
}

/* Gives the last of the likeliest commands. */
static void choose_command(const char *script, char words[static SCRIPT_BYTES])
{
    char command[SCRIPT_BYTES] = "";
    words[0] = '\0';
    while (*script != '\0') {
        script = split_command(script, command);
        if (!prepare(command) && weight_of(command) >= MAX(weight_of(words), 1))
            text_format(words, SCRIPT_BYTES, "%s", command);
    }
}

/* From a shell's arguments to the command that it runs, and to what "$@" then stands for. */
static void enter_shell(char *rest, char next[static SCRIPT_BYTES], char arguments[static SCRIPT_BYTES])
{
    char script[SCRIPT_BYTES] = "";
    bool is_inline = false;
    const char *word;
    while ((word = strsep(&rest, "\n")) != NULL && (word[0] == '-' || word[0] == '\0')) {
        const bool has_letters = word[0] == '-' && word[1] != '-';
        is_inline |= has_letters && strchr(word, 'c') != NULL;
        if (has_letters && strchr(word, 'o') != NULL)
            strsep(&rest, "\n");
    }
    /* The further lines of an inline script cannot be told from its arguments. */
    if (word != NULL && is_inline) {
        TEXT_SET(script, "%s\n%s", word, rest ?: "");
        strsep(&rest, "\n");
    } else if (word != NULL && paths_is_file(word)) {
        text_read_file(word, script, sizeof script);
    }
    text_format(arguments, SCRIPT_BYTES, "%s", rest ?: "");
    choose_command(script, next);
}

void command_find_program(const char *words, char program[static PATH_MAX])
{
    char next[SCRIPT_BYTES];
    char now[SCRIPT_BYTES];
    char head[SCRIPT_BYTES];
    char arguments[SCRIPT_BYTES] = "";
    TEXT_SET(next, "%s", words);
    for (uint32_t hop = 0; hop < HOP_LIMIT; hop++) {
        TEXT_SET(now, "%s", next);
        char *rest = now;
        const char *word = first_real_word(&rest);
        if (word == NULL)
            break;
        if (paths_is_among(word, " $@ ${@} $* ")) {
            TEXT_SET(next, "%s", arguments);
            continue;
        }
        paths_find_program(word, program);
        if (!paths_is_file(program))
            break;
        if (paths_is_among(program, " sh bash dash ")) {
            enter_shell(rest, next, arguments);
            continue;
        }
        if (!text_read_file(program, head, sizeof head) || !text_starts_with(head, "#!"))
            return;
        if (strstr(head, "pyenv\" exec \"$program\"") != NULL) { /* a shim, which passes on its own name */
            TEXT_SET(next, "PYENV_ROOT=%.*s..\npyenv\nexec\n%s", (int)(basename(program) - program), program,
                     basename(program));
        } else {
            split_command(head + 2, next);
            TEXT_ADD(next, "\n%s", program);
        }
        TEXT_ADD(next, "\n%s", rest ?: "");
    }
    program[0] = '\0';
}
