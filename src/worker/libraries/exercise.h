/* Real work through the image's libraries. */
#pragma once

#include "worker/libraries/library.h"

/* Runs verified work through a loaded library, on the open GPU. cuBLAS exercises cuBLASLt. */
void exercise_library(struct task *task, const struct library *library);
