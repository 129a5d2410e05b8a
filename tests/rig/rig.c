/* Runs the worker's checks in one process on the first GPU, for tests that need many runs or the data itself.
 *
 *   rig run CHECK...           each once, with a small footprint
 *   rig seeds COUNT CHECK      with seeds from 0
 *   rig flips COUNT CHECK      likewise, under the `wrong` drill
 *   rig dump MODEL FOLDER      its first weights, data and gradients as files, and its losses
 *
 * A run prints its reason, a tab and its detail. */
#include "checks/checks.h"
#include "common/util.h"
#include "model/training.h"
#include "worker/survey.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static struct step step = {.effort = EFFORT_LEAST};
static struct record record;

static struct task new_task(void)
{
    static struct progress progress;
    static struct gpu gpu;
    static struct link nowhere = {.fd = -1, .broken = true};
    record = (struct record){0};
    return (struct task){&step, &record, &progress, &gpu, &nowhere, .started_ms = clock_ms()};
}

static void run(const char *name)
{
    struct task task = new_task();
#define X(id, word, ...) \
    if (strcmp(name, #word) == 0) \
        check_##word(&task);
    CHECKS(X)
#undef X
    gpu_release(&task);
    printf("%s\t%s\n", reasons[record.reason != REASON_NOT_RUN ? record.reason : REASON_OK].name,
           record.detail);
}

static void save(struct task *task, const char *folder, const char *name, CUdeviceptr address,
                 struct tensor tensor)
{
    const size_t bytes = sizeof(float) * tensor.rows * tensor.columns;
    void *data = training_allocate(task, 1, bytes);
    char path[PATH_MAX];
    TEXT_SET(path, "%s/%s.%u.%u", folder, name, tensor.rows, tensor.columns);
    FILE *file = fopen(path, "w");
    if (file == NULL || !gpu_read(task, data, address + sizeof(float) * tensor.offset, bytes) ||
        fwrite(data, bytes, 1, file) != 1 || fclose(file) != 0)
        abort();
    free(data);
}

static void dump(const char *name, const char *folder)
{
    static struct trainer trainer;
    const struct placed_model *placed = &trainer.placed;
    struct task task = new_task();
    training_open(&task, &trainer, strcmp(name, "resnet") == 0 ? model_resnet : model_gpt);
    training_reset(&task, &trainer, 0);
    passes_run(&task, placed);
    save(&task, folder, "input", placed->values[REGION_ACTIVATIONS], placed->model.input);
    save(&task, folder, "answers", placed->values[REGION_ACTIVATIONS], placed->model.answers);
    for (uint32_t i = 0; i < placed->model.weight_count; i++) {
        char weights[32];
        char gradients[32];
        TEXT_SET(weights, "weights%02u", i);
        TEXT_SET(gradients, "gradients%02u", i);
        save(&task, folder, weights, placed->values[REGION_WEIGHTS], placed->model.weights[i].tensor);
        save(&task, folder, gradients, placed->gradients[REGION_WEIGHTS], placed->model.weights[i].tensor);
    }
    const struct trained trained = training_run(&task, &trainer, (struct course){0});
    for (uint32_t i = 0; i < TRAINING_STEPS; i++)
        printf("%.9g\n", trained.losses[i]);
}

int main(int argc, char **argv)
{
    static struct survey survey;
    struct task task = new_task();
    survey_take(&task, &survey);
    step.gpu = survey.gpus[0];
    if (argc < 3 || !gpu_open(&task)) {
        fprintf(stderr, "rig: %s\n", argc < 3 ? "see rig.c for its arguments" : record.detail);
        return 1;
    }
    if (strcmp(argv[1], "run") == 0) {
        step.flags = STEP_SHARED;
        for (int i = 2; i < argc; i++)
            run(argv[i]);
    } else if (strcmp(argv[1], "dump") == 0 && argc == 4) {
        dump(argv[2], argv[3]);
    } else if (argc == 4) {
        step.drill = strcmp(argv[1], "flips") == 0 ? DRILL_WRONG : DRILL_NONE;
        for (; step.seed < strtoul(argv[2], NULL, 10); step.seed++)
            run(argv[3]);
    }
    return 0;
}
