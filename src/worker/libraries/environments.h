/* The environment that conda, uv or pyenv would choose, found without running them. */
#pragma once

#include <stdbool.h>

/* If `word` is one of them, and the words in *rest ask it to run or activate something, puts that environment
 * first on PATH and steps *rest on to what follows its options. */
bool environments_enter(const char *word, char **rest);

/* Does to PATH what reading this `activate` or conda.sh would, or the shell hook of this conda. */
void environments_source(const char *script, const char *argument);
