#pragma once

#include "supervisor/options.h"

/* Answers --help, --list or --version on stdout. False if that cannot be written. */
bool about_print(enum action action);
