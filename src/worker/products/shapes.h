/* The products that `gemm`, `gemm_large`, `overlap` and the burn run on this GPU. */
#pragma once

#include "worker/products/product.h"

/* One product of `gemm`. */
struct round {
    struct shape shape;
    enum filling filling;
    bool is_extra; /* by one of our kernels that is not the file's usual choice for the type */
    enum multiplier by;
};

struct shapes {
    struct shape squares[ELEMENT_COUNT]; /* one for each type that the GPU has and this file can multiply */
    uint32_t count;
    struct round rounds[2 * ELEMENT_COUNT * FILLING_COUNT];
    uint32_t round_count;
    char lacking[48]; /* the names of the types that cuBLASLt lacks, each after a space */
};

/* Has cuBLASLt plan them all side by side, gemm_large's too if that is chosen; a second call finds that done.
 * It launches nothing and allocates nothing, and needs only the context to be current. Plans have no lock, so
 * no other thread may plan or multiply meanwhile. */
struct shapes shapes_plan(struct task *task);

/* Fills the product for the round, and chooses who multiplies. */
void shapes_fill_round(struct task *task, struct product *product, struct round round);

/* The heavy load of `overlap` and the burn. A `light` one leaves room for other work. It has run once on
 * return, so its code is loaded. It uses the memory that a burn has kept, if there is any. */
struct product *shapes_open_load(struct task *task, bool light);

/* gemm_large's in fp32. */
extern const struct shape shapes_large;

/* False where it would take more memory than a GPU that is not all ours may give. */
bool shapes_allow_large(const struct task *task);
