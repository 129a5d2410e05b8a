#include "worker/products/product.h"

#include "common/build_info.h"
#include "common/util.h"
#include "kernels/real.h"

enum { ELEMENTS_PER_THREAD = 16, BLOCKS_PER_MULTIPROCESSOR = 64 };

/* For a real product too small to hold enough twins at the usual periods. */
enum { SHORT_PERIOD_A = 13, SHORT_PERIOD_B = 17, LEAST_SIDE = 64 };
_Static_assert(LEAST_SIDE >= REAL_VOTERS * SHORT_PERIOD_B, "every set of twins has its voters");

/* Magnitudes are given in bits. A dense sum of 2^13 products stays within the 24 bits of fp32, the 31 of
 * int32 or the 53 of fp64; and for fp8 within the 14 that Hopper's tensor cores add it up in. */
static const struct element_info {
    const char *name;
    uint32_t architecture; /* the first with units for it */
    uint32_t dense_a;
    uint32_t dense_b;
    uint32_t wide;
    uint32_t beside_wide;
} elements[ELEMENT_COUNT] = {
    [ELEMENT_BF16] = {"bf16", 80, 8, 3, 8, 8},   [ELEMENT_FP16] = {"fp16", 70, 8, 3, 11, 11},
    [ELEMENT_FP8] = {"fp8", 89, 1, 1, 4, 4},     [ELEMENT_INT8] = {"int8", 75, 7, 7, 7, 7},
    [ELEMENT_TF32] = {"tf32", 80, 8, 3, 11, 11}, [ELEMENT_FP32] = {"fp32", 0, 8, 3, 24, 1},
    [ELEMENT_FP64] = {"fp64", 0, 15, 15, 53, 1},
};

static bool is_library_distrusted;

const char *product_element_name(enum element element)
{
    return elements[element].name;
}

bool product_has_element(const struct task *task, enum element element)
{
    return task->step->gpu.architecture >= elements[element].architecture;
}

bool product_has_filling(enum element element, enum filling filling)
{
    return filling < (element == ELEMENT_INT8 ? FILLING_REAL : FILLING_COUNT);
}

enum element product_best_element(const struct task *task)
{
    return product_has_element(task, ELEMENT_BF16)   ? ELEMENT_BF16
           : product_has_element(task, ELEMENT_FP16) ? ELEMENT_FP16
                                                     : ELEMENT_FP32;
}

/* Smaller GPUs are slower too, so a side that follows the memory keeps a product to milliseconds. */
struct shape product_square(const struct task *task, enum element element, uint32_t side)
{
    side = MAX(side, LEAST_SIDE);
    while (side > LEAST_SIDE && UINT64_C(512) * side * side > task->step->gpu.memory_bytes)
        side /= 2;
    return (struct shape){side, side, side, element};
}

/* With A transposed, which fp8 and int8 demand. */
struct matmul product_matmul(struct shape shape)
{
    return (struct matmul){shape.element,
                           1,
                           false,
                           {shape.depth, shape.rows, shape.depth, 0, true},
                           {shape.depth, shape.columns, shape.depth, 0, false},
                           {shape.rows, shape.columns, shape.rows, 0, false}};
}

static uint64_t operand_bytes(struct shape shape, uint32_t vectors)
{
    return (uint64_t)vectors * shape.depth * element_bytes(shape.element);
}

uint64_t product_result_bytes(struct shape shape)
{
    return (uint64_t)shape.rows * shape.columns * MAX(element_bytes(shape.element), 4);
}

uint64_t product_bytes(const struct task *task, struct shape shape)
{
    return operand_bytes(shape, shape.rows + shape.columns) + product_result_bytes(shape) +
           cublaslt_workspace_bytes(task);
}

struct product product_open(struct task *task, const struct shape *shapes, uint32_t count)
{
    struct product product = {.data.tally = task->gpu->tally, .slices = 1};
    uint64_t bytes[3] = {0};
    for (const struct shape *shape = shapes; shape < shapes + count; shape++) {
        bytes[0] = MAX(bytes[0], operand_bytes(*shape, shape->rows));
        bytes[1] = MAX(bytes[1], operand_bytes(*shape, shape->columns));
        bytes[2] = MAX(bytes[2], product_result_bytes(*shape));
    }
    product.data.a.address = gpu_allocate(task, bytes[0]);
    product.data.b.address = gpu_allocate(task, bytes[1]);
    product.data.product = gpu_allocate(task, bytes[2]);
    product.data.answers = gpu_allocate(task, sizeof(struct real_answer) * PERIOD_A * PERIOD_B);
    product.data.strays = gpu_allocate(task, sizeof(struct real_strays));
    product.workspace = build_info.slim ? 0 : gpu_allocate(task, cublaslt_workspace_bytes(task));
    return product;
}

/* For a kernel whose blocks take a vector at a time. */
static uint32_t launch_by_vectors(struct task *task, enum kernel kernel, uint32_t vectors, const void *args)
{
    const uint32_t blocks = MIN(vectors, task->step->gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR);
    gpu_launch_blocks(task, kernel, blocks, args);
    return blocks;
}

void product_distrust_library(void)
{
    is_library_distrusted = true;
}

void product_fill(struct task *task, struct product *product, struct shape shape, enum filling filling)
{
    const struct element_info *type = &elements[shape.element];
    const struct {
        uint32_t a_bits, b_bits;
        enum operand_kind a_kind, b_kind;
    } fillings[FILLING_COUNT] = {
        [FILLING_WIDE_A] = {type->wide, type->beside_wide, OPERAND_DENSE, OPERAND_SPARSE},
        [FILLING_WIDE_B] = {type->beside_wide, type->wide, OPERAND_SPARSE, OPERAND_DENSE},
        [FILLING_DENSE] = {type->dense_a, type->dense_b, OPERAND_DENSE, OPERAND_DENSE},
        [FILLING_REAL] = {0, 0, OPERAND_REAL_ROWS, OPERAND_REAL_COLUMNS},
    };
    const bool real = filling == FILLING_REAL;
    const bool small = real && shape.columns < REAL_VOTERS * PERIOD_B;
    const uint64_t use = 2 * ((uint64_t)shape.element * FILLING_COUNT + filling) + 256;
    struct product_args *data = &product->data;
    product->shape = shape;
    product->filling = filling;
    product->by =
        build_info.slim || is_library_distrusted ? matmul_fastest(task, shape.element) : BY_CUBLASLT;
    data->a = (struct operand){data->a.address,
                               task_seed(task, use),
                               (UINT64_C(1) << fillings[filling].a_bits) - 1,
                               shape.rows,
                               shape.depth,
                               small ? SHORT_PERIOD_A : PERIOD_A,
                               shape.element,
                               fillings[filling].a_kind};
    data->b = (struct operand){data->b.address,
                               task_seed(task, use + 1),
                               (UINT64_C(1) << fillings[filling].b_bits) - 1,
                               shape.columns,
                               shape.depth,
                               small ? SHORT_PERIOD_B : PERIOD_B,
                               shape.element,
                               fillings[filling].b_kind};
    launch_by_vectors(task, real ? KERNEL_REAL_FILL : KERNEL_OPERAND_FILL, shape.rows, &data->a);
    launch_by_vectors(task, real ? KERNEL_REAL_FILL : KERNEL_OPERAND_FILL, shape.columns, &data->b);
    const uint64_t sums = (uint64_t)data->a.period * data->b.period;
    gpu_clear(task, data->answers, sums * (real ? sizeof(struct real_answer) : sizeof(int64_t)));
    gpu_launch(task, real ? KERNEL_REAL_ANSWERS : KERNEL_PRODUCT_ANSWERS, sums * answer_parts(shape.depth),
               data);
    gpu_poison(task, data->product, product_result_bytes(shape));
}

void product_multiply(struct task *task, const struct product *product)
{
    const struct product_args *data = &product->data;
    struct shape slice = product->shape;
    slice.columns /= product->slices;
    const struct matmul matmul = product_matmul(slice);
    for (uint32_t i = 0; i < product->slices; i++) {
        const struct matmul_data own = {data->a.address,
                                        data->b.address + i * operand_bytes(slice, slice.columns),
                                        data->product + i * product_result_bytes(slice)};
        if (product->by == BY_CUBLASLT)
            cublaslt_run(task, &matmul, own, product->workspace);
        else
            matmul_run(task, product->by, &matmul, own);
    }
}

void product_drill(struct task *task, const struct product *product)
{
    gpu_drill_flip(task, product->data.product, product_result_bytes(product->shape));
}

void product_compare(struct task *task, const struct product *product)
{
    const struct shape shape = product->shape;
    if (task->stopped)
        return;
    if (product_is_real(product)) {
        gpu_clear(task, product->data.strays, sizeof(struct real_strays));
        task->gpu->tally_blocks += launch_by_vectors(task, KERNEL_REAL_VERIFY, shape.columns, &product->data);
    } else {
        task->gpu->tally_blocks +=
            gpu_launch(task, KERNEL_PRODUCT_VERIFY,
                       (uint64_t)shape.rows * shape.columns / ELEMENTS_PER_THREAD, &product->data);
    }
    gpu_poison(task, product->data.product, product_result_bytes(shape));
}

void product_run(struct task *task, const struct product *product, bool drilled)
{
    product_multiply(task, product);
    if (drilled)
        product_drill(task, product);
    product_compare(task, product);
}
