/* Holds a group's figures to what its NVLinks or its rails are rated for. */
#pragma once

#include "supervisor/judge/peers.h"
#include "supervisor/state/scope.h"

/* Whether NVLink joins every two GPUs of a scope within a node. */
bool ratings_are_all_joined(const struct scope *scope);

/* Compares a figure of the whole group with its links' rating, and its slowest pair or rail with the rest. */
void ratings_compare(struct lag *lag, const struct scope *scope, const struct trial *trial,
                     const struct figure *whole);

/* Adds to a slow group's detail what is known of its links. */
void ratings_describe(const struct scope *scope, struct finding *finding);

/* Appends the names of the GPU and the adapter of a rank of a scope across nodes. */
void ratings_name_rail(const struct scope *scope, int32_t rank, char *out, size_t size);
