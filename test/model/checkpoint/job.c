/* A job for shell tests. If LAST_RANK_IN is set, the last rank works in that directory.
 *
 *     job RANKS save PATH STEP         saves the specimen
 *     job RANKS load PATH              loads it, checks it against the file's step, and prints that
 *     job RANKS copy PATH LIST COPY    loads the parameters that the header LIST declares, saves
 *                                      them to COPY, and prints their bytes as it gathers them */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "model/checkpoint/archive.h"
#include "model/checkpoint/specimen.h"
#include "support/processes.h"

static char **arguments;

/* Each parameter is a group. */
static shc_model *create_listed(shc_comm *comm, const shc_tensors *list)
{
    shc_model *model;
    expect_ok(shc_model_create(comm, NULL, &model));
    for (int p = 0; p < list->count; p++) {
        const shc_tensor *tensor = &list->items[p];
        expect_ok(shc_model_add_group(model, tensor->name, 0, NULL));
        expect_ok(shc_model_add_parameter(model, p, tensor->name, tensor->dtype, tensor->dimensions,
                                          tensor->shape, NULL));
    }
    expect_ok(shc_model_commit(model));
    return model;
}

static void copy(const test_rank *self, shc_comm *comm)
{
    shc_archive list;
    expect_ok(shc_archive_open(&list, arguments[1], SHC_ARCHIVE_HEADERS));
    shc_model *model = create_listed(comm, &list.tensors);
    expect_ok(shc_model_begin_update(model));
    expect_ok(shc_model_load(model, arguments[0], NULL));
    expect_ok(shc_model_save(model, arguments[2], NULL));
    expect_ok(shc_model_end_update(model));
    for (int p = 0; p < list.tensors.count && self->rank == 0; p++) {
        const shc_tensor *tensor = &list.tensors.items[p];
        const void *data;
        expect_ok(shc_model_acquire(model, p));
        expect_ok(shc_model_data(model, p, &data));
        expect_equal(fwrite(data, shc_dtype_size(tensor->dtype), tensor->elements, stdout),
                     tensor->elements);
        expect_ok(shc_model_release(model, p));
    }
    expect_ok(shc_model_destroy(model));
    shc_archive_close(&list);
}

static void move_last_rank(const test_rank *self)
{
    const char *directory = getenv("LAST_RANK_IN");
    if (directory != NULL && self->rank == self->ranks - 1) {
        expect_equal(chdir(directory), 0);
    }
}

/* After an error it still ends in good order, so that the first rank has time to tidy up. */
static void save(const test_rank *self, shc_comm *comm)
{
    move_last_rank(self);
    specimen *net = specimen_create(comm, specimen_usual());
    specimen_set(net, strtoull(arguments[1], NULL, 10));
    shc_status status = shc_model_save(net->model, arguments[0], &net->checkpoint);
    rank_meet(self);
    expect_ok(status);
    specimen_destroy(net);
}

static void load(const test_rank *self, shc_comm *comm)
{
    move_last_rank(self);
    uint64_t step = specimen_load(comm, specimen_usual(), arguments[0]);
    if (self->rank == 0) {
        printf("step %" PRIu64 "\n", step);
    }
}

int main(int count, char **words)
{
    static const struct {
        const char *name;
        int arguments;
        process_body body;
    } commands[] = {{"save", 2, save}, {"load", 1, load}, {"copy", 3, copy}};
    for (size_t i = 0; i < SHC_COUNT_OF(commands); i++) {
        if (count == 3 + commands[i].arguments && strcmp(words[2], commands[i].name) == 0) {
            arguments = words + 3;
            return processes_run((int)strtol(words[1], NULL, 10), commands[i].body);
        }
    }
    fprintf(stderr, "usage: see %s\n", __FILE__);
    return 2;
}
