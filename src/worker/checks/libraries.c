/* Loads the image's own CUDA runtime, cuBLAS and NCCL, and runs verified work through each. Catches one that
 * is missing, broken, shadowed, or built for another driver or GPU. Misses cuDNN, the program's own kernels,
 * and whatever needs a second rank. */
#include "worker/checks/checks.h"
#include "worker/libraries/child.h"
#include "worker/libraries/exercise.h"
#include "worker/libraries/search.h"
#include "worker/vendor/gpu.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ASIDE_SECONDS = 2 };

/* The program never loads this copy, so its hanging or crashing must cost nothing but its version. */
static uint32_t version_aside(struct task *task, struct library *copy)
{
    static const char marker[] = "its version is ";
    uint32_t version = 0;
    if (!library_enter(task, copy, "a hidden copy"))
        return 0;
    struct child child = child_start(task);
    if (child.pid == 0) {
        alarm(ASIDE_SECONDS);
        library_load(task, copy);
        dprintf(STDOUT_FILENO, "\n%s%u\n", marker, copy->version);
        _exit(0);
    }
    for (const char *line; (line = child_line(&child)) != NULL;) {
        if (text_starts_with(line, marker))
            version = (uint32_t)strtoul(line + strlen(marker), NULL, 10);
    }
    return version;
}

static void find_newest_hidden(struct task *task, const struct search *search, enum library_kind kind,
                               struct library *newest)
{
    for (uint32_t i = 0; i < search->hidden[kind].count; i++) {
        struct library copy = {0};
        library_set_path(&copy, kind, search->hidden[kind].at[i]);
        if (strcmp(copy.real_path, search->found[kind].real_path) == 0 ||
            strcmp(copy.real_path, newest->real_path) == 0)
            continue;
        copy.version = version_aside(task, &copy);
        if (copy.version > newest->version)
            *newest = copy;
    }
}

/* Every one is described, also after a failure. Returns how many there are. */
static uint32_t load_all(struct task *task, struct library libraries[static LIBRARY_COUNT])
{
    uint32_t count = 0;
    for (struct library *library = libraries; library < libraries + LIBRARY_COUNT; library++) {
        char version[24];
        if (library->path[0] == '\0')
            continue;
        task_describe(task, library_names[library->kind], "path", "%s", library->real_path);
        library_load(task, library);
        library_version_text(library, version);
        task_describe(task, library_names[library->kind], "version", "%s", version);
        count++;
    }
    return count;
}

static void judge_fit(struct task *task, const struct library *library, uint32_t driver)
{
    const uint32_t architecture = task->step->gpu.architecture;
    if (library->handle == NULL || task->stopped)
        return;
    /* Within a major version, a newer runtime works on an older driver. cuBLAS shares CUDA's major version.
     */
    if (library->kind != LIBRARY_NCCL && library->version / 10000 > driver / 1000)
        library_stop(task, library, REASON_LIBRARY_MISMATCH,
                     "needs a driver for CUDA %u, and this one offers CUDA %u.%u", library->version / 10000,
                     driver / 1000, driver % 1000 / 10);
    else if (library->binary.fit == FIT_NONE)
        library_stop(task, library, REASON_LIBRARY_MISMATCH, "has no code for this GPU's sm_%u, only for %s",
                     architecture, library->binary.others);
    else if (library->binary.fit == FIT_PTX)
        record_warn(
            task->record, REASON_LIBRARY_MISMATCH,
            "%s has only PTX for this GPU's sm_%u, which the driver must compile first; it was not run",
            library->real_path, architecture);
}

/* The loader says "undefined symbol: NAME[, version VERSION]\t(USER)". */
static void judge_imports(struct task *task, struct child *loader, const struct library *libraries)
{
    static const char marker[] = "undefined symbol: ";
    static const char *const prefixes[LIBRARY_COUNT] = {"cuda", "cublasLt", "cublas", "nccl"};
    task_enter_start(task, "the loader's check of symbols");
    for (char *line; (line = child_line(loader)) != NULL;) {
        char *name = strstr(line, marker);
        char *opened_as = strstr(line, "\t(");
        char user[PATH_MAX];
        if (name == NULL || opened_as == NULL)
            continue;
        opened_as[strlen(opened_as) - 1] = '\0';
        if (realpath(opened_as + 2, user) == NULL)
            TEXT_SET(user, "%s", opened_as + 2);
        name += strlen(marker);
        const char *bare = name + strspn(name, "_");
        for (enum library_kind kind = 0; kind < LIBRARY_COUNT && !task->stopped; kind++) {
            if (libraries[kind].handle != NULL && text_starts_with(bare, prefixes[kind]))
                library_stop(task, &libraries[kind], REASON_LIBRARY_BROKEN,
                             "lacks the symbol %.*s, which %s needs", (int)strcspn(name, ",\t"), name, user);
        }
    }
}

/* A warning of its own; or the likely cause, if that library has failed. Another major version is another
 * library. */
static void judge_shadow(struct task *task, const struct library *library, const struct library *hidden)
{
    struct record *record = task->record;
    char versions[2][24];
    if (hidden->version <= library->version || hidden->version / 10000 != library->version / 10000)
        return;
    library_version_text(library, versions[0]);
    library_version_text(hidden, versions[1]);
    if (record_failed(record) && text_starts_with(record->detail, library->real_path)) {
        record->reason = REASON_LIBRARY_MISMATCH;
        TEXT_ADD(record->detail, "; it shadows %s in %s", versions[1], hidden->real_path);
    }
    record_warn(record, REASON_LIBRARY_MISMATCH, "%s (%s) shadows %s in %s", library->real_path, versions[0],
                versions[1], hidden->real_path);
}

static void exercise_all(struct task *task, const struct library *libraries)
{
    for (const struct library *library = libraries; library < libraries + LIBRARY_COUNT; library++) {
        /* Compiling a large library's PTX takes minutes. */
        const bool compiles =
            library->binary.fit == FIT_PTX ||
            (library->kind == LIBRARY_CUBLAS && libraries[LIBRARY_CUBLASLT].binary.fit == FIT_PTX);
        if (library->handle != NULL && !compiles)
            exercise_library(task, library);
    }
    gpu_release(task);
}

/* The GPU has passed its own checks, and foreign code is in this process, so no error here is the GPU's. */
static void spare_the_gpu(struct record *record)
{
    const enum reason reason = record->reason;
    if (!record_failed(record) || reason == REASON_LIBRARY_MISSING || reason == REASON_LIBRARY_MISMATCH ||
        reason == REASON_LIBRARY_BROKEN || reason == REASON_INTERNAL_ERROR)
        return;
    const struct record seen = *record;
    if (reason == REASON_GPU_OCCUPIED || reason == REASON_GPU_OUT_OF_MEMORY)
        *record = record_of(REASON_SKIPPED, false,
                            "the libraries load, but the GPU has no room to run them: %s", seen.detail);
    else
        record_explain(
            record, &(struct record){REASON_LIBRARY_BROKEN, .detail = "with the image's libraries loaded"});
}

/* A context takes about as long to make as cuBLASLt to load. gpu_open meets any error again. */
static void *make_context(void *device)
{
    CUcontext context;
    cu.DevicePrimaryCtxRetain(&context, *(const CUdevice *)device);
    return NULL;
}

void check_libraries(struct task *task)
{
    static struct search search;
    static struct library hidden[LIBRARY_COUNT];
    struct child imports = {0};
    pthread_t maker;
    int driver = 0;
    search_libraries(task, &search);
    /* Binding all of PyTorch's symbols takes a while, so the loader does it meanwhile. */
    if (search.program[0] != '\0' && !task->stopped)
        imports = child_start_loader(
            task, search.program,
            (char *[]){search.settings[0], search.settings[1], "LD_BIND_NOW=1", "LD_WARN=1", NULL});
    for (enum library_kind kind = 0; kind < LIBRARY_COUNT; kind++)
        find_newest_hidden(task, &search, kind, &hidden[kind]);
    const bool making = !task->stopped && driver_load(task) && CU(task, DriverGetVersion, &driver) &&
                        driver_find(task, task->step->gpu.uuid, &task->gpu->device) &&
                        pthread_create(&maker, NULL, make_context, &task->gpu->device) == 0;
    if (load_all(task, search.found) == 0)
        record_warn(task->record, REASON_LIBRARY_MISSING,
                    "no libcudart, libcublas or libnccl was found, for the command or by the loader");
    for (enum library_kind kind = 0; kind < LIBRARY_COUNT; kind++)
        judge_fit(task, &search.found[kind], (uint32_t)driver);
    if (making && task_enter_start(task, "cuDevicePrimaryCtxRetain"))
        pthread_join(maker, NULL);
    const bool open = !task->stopped && gpu_open(task);
    judge_imports(task, &imports, search.found);
    if (open)
        exercise_all(task, search.found);
    spare_the_gpu(task->record);
    for (enum library_kind kind = 0; kind < LIBRARY_COUNT; kind++)
        judge_shadow(task, &search.found[kind], &hidden[kind]);
    task_pass(task);
}
