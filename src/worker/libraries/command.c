#include "worker/libraries/command.h"

#include "common/util.h"
#include "worker/libraries/environments.h"
#include "worker/libraries/paths.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { SCRIPT_BYTES = 8192, HOP_LIMIT = 12 };

/* Gives the value of ~, $NAME or ${NAME} if that is set, and steps on to its last character. */
static const char *expand(const char **text, bool starts_a_word)
{
    char name[64] = "HOME";
    const bool braced = text_starts_with(*text, "${");
    const char *end = *text + 1;
    if (**text == '$') {
        for (end += braced; isalnum((unsigned char)*end) || *end == '_';)
            end++;
        TEXT_SET(name, "%.*s", (int)(end - *text) - 1 - braced, *text + 1 + braced);
    } else if (!starts_a_word || !text_starts_with(*text, "~/")) {
        return NULL;
    }
    /* Any other that is not set may be the script's own. */
    const char *unset = text_starts_with(name, "LD_") || strcmp(name, "PYTHONPATH") == 0 ? "" : NULL;
    const char *value = !braced || *end == '}' ? getenv(name) ?: unset : NULL;
    *text = value != NULL ? end - !braced : *text;
    return value;
}

/* Turns a shell's next command into words, and gives the text after it. It knows quotes and the environment.
 */
static const char *split_command(const char *text, char words[static SCRIPT_BYTES])
{
    static const char keywords[] = " then else do { ";
    size_t length = 0;
    text += strspn(text, " \t");
    if (*text == '#')
        text = strchrnul(text, '\n');
    for (char quote = '\0'; *text != '\0' && *text != '\n' && length < SCRIPT_BYTES - 1; text++) {
        const bool starts_a_word = length == 0 || strchr("\n=", words[length - 1]) != NULL;
        const char *value = quote != '\'' ? expand(&text, starts_a_word && quote == '\0') : NULL;
        words[length] = '\0';
        if (value != NULL) {
            text_append(words, SCRIPT_BYTES, "%s", value);
            length = strlen(words);
        } else if (text_starts_with(text, "\\\n")) {
            text++;
        } else if (*text == quote) {
            quote = '\0';
        } else if (quote == '\0' && (*text == '"' || *text == '\'')) {
            quote = *text;
        } else if (quote == '\0' && strchr(";&|", *text) != NULL) {
            break;
        } else if (quote != '\0' || !isspace((unsigned char)*text)) {
            words[length++] = *text;
        } else if (length < sizeof "then" && paths_is_among(words, keywords)) {
            length = 0;
        } else if (length > 0 && (words[length - 1] != '\n' || strchr("\"'", text[-1]) != NULL)) {
            words[length++] = '\n';
        }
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
            if (is_managed && (!runs || paths_is_python_script(word)))
                return "python3";
            if (!is_started || runs)
                return word;
        }
    }
    return NULL;
}

/* `cd`, a setting, or the activation of an environment. */
static bool is_preparation(const char *words)
{
    static const char *const starts[] = {"cd\n", ".\n", "source\n", "eval\n$(", "export\n"};
    const char *second = strchrnul(words, '\n');
    bool found = (second[strspn(second, "\n")] == '\0' && words[strcspn(words, "=/\n")] == '=') ||
                 strcmp(second, "\nactivate") == 0 || text_starts_with(second, "\nactivate\n");
    FOR_EACH (start, &starts[0], COUNT_OF(starts))
        found |= text_starts_with(words, *start);
    return found;
}

static void prepare(char *words)
{
    char *rest = strchrnul(words, '\n') + 1;
    if (text_starts_with(words, "cd\n")) {
        paths_enter(strsep(&rest, "\n"));
    } else if (text_starts_with(words, ".\n") || text_starts_with(words, "source\n")) {
        const char *script = strsep(&rest, "\n");
        environments_source(script, strsep(&rest, "\n"));
    } else if (text_starts_with(words, "eval\n$(")) {
        rest += strlen("$(");
        environments_source(strsep(&rest, " \n"), NULL);
    } else {
        first_real_word(&words);
    }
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

/* Gives the last of the likeliest commands, and carries out what prepares for it. */
static void choose_command(const char *script, char words[static SCRIPT_BYTES])
{
    const char *chosen = strchr(script, '\0');
    uint32_t most = 1;
    for (const char *at = script, *after; *at != '\0'; at = after) {
        after = split_command(at, words);
        if (!is_preparation(words) && weight_of(words) >= most) {
            most = weight_of(words);
            chosen = at;
        }
    }
    while (script < chosen) {
        script = split_command(script, words);
        if (is_preparation(words))
            prepare(words);
    }
    split_command(chosen, words);
}

/* From a shell's arguments to the command that it runs. */
static void enter_shell(char *rest, char next[static SCRIPT_BYTES])
{
    char command[SCRIPT_BYTES] = "";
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
    choose_command(script, command);
    next[0] = '\0';
    for (char *words = command; (word = strsep(&words, "\n")) != NULL;)
        text_append(next, SCRIPT_BYTES, "%s\n", paths_is_among(word, " $@ ${@} $* ") ? rest ?: "" : word);
}

void command_find_program(const char *words, char program[static PATH_MAX])
{
    char next[SCRIPT_BYTES];
    char now[SCRIPT_BYTES];
    char head[SCRIPT_BYTES];
    TEXT_SET(next, "%s", words);
    for (uint32_t hop = 0; hop < HOP_LIMIT; hop++) {
        TEXT_SET(now, "%s", next);
        char *rest = now;
        const char *word = first_real_word(&rest);
        if (word == NULL)
            break;
        paths_find_program(word, program);
        if (!paths_is_file(program))
            break;
        if (paths_is_among(program, " sh bash dash ")) {
            enter_shell(rest, next);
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
