/* A refused save or load has one error on all ranks, and changes nothing. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "model/cases.h"
#include "model/checkpoint/folder.h"
#include "model/checkpoint/specimen.h"

/* A checkpoint of step 1, and a model at step 2. */
typedef struct scene {
    const test_rank *self;
    shc_comm *comm;
    test_path folder;
    test_path path;
    specimen *net;
} scene;

static void change_model(scene *here, specimen_form form)
{
    if (here->net != NULL) {
        specimen_destroy(here->net);
    }
    here->net = specimen_create(here->comm, form);
    specimen_set(here->net, 2);
}

static scene begin(const test_rank *self)
{
    scene here = {.self = self, .comm = rank_open(self, NULL), .folder = folder_share(self)};
    here.path = folder_path(here.folder, "model");
    specimen_save(here.comm, specimen_usual(), here.path.text, 1);
    change_model(&here, specimen_usual());
    return here;
}

static void end(scene *here)
{
    specimen_destroy(here->net);
    expect_equal(specimen_load(here->comm, specimen_usual(), here->path.text), 1);
    expect_equal(folder_count_files(here->folder), 1);
    folder_unshare(here->self, here->folder);
    expect_ok(shc_comm_destroy(here->comm));
}

static shc_status alike(const scene *here, shc_status status)
{
    uint64_t own = shc_hash_text(status, shc_last_error());
    expect(rank_sum(here->self, own) == own * (uint64_t)here->self->ranks,
           "ranks have different errors; this one has: %s", shc_last_error());
    return status;
}

static shc_status save(const scene *here, const char *path)
{
    return alike(here, shc_model_save(here->net->model, path, &here->net->checkpoint));
}

static shc_status load(const scene *here, const char *path)
{
    return alike(here, shc_model_load(here->net->model, path, &here->net->checkpoint));
}

static void expect_unchanged(const scene *here)
{
    expect_equal(here->net->checkpoint.step, 2);
    specimen_expect_states(here->net, 2);
    specimen_expect_values(here->net, 2);
}

static void a_load_into_another_model_changes_nothing(const test_rank *self)
{
    static const struct {
        int parameter;
        specimen_parameter instead;
        const char *words[3];
    } changes[] = {
        {ODD_NAME, {"absent", SHC_F32, 1, .shape = {2}}, {"no tensor", "\"absent\""}},
        {WEIGHT,
         {"base.weight", SHC_BF16, 2, .shape = {19, 23}},
         {"base.weight", "[23, 19]", "[19, 23]"}},
        {SCALAR, {"base.scalar", SHC_F32, 1, .shape = {1}}, {"base.scalar", "[]", "[1]"}},
        {EXACT, {"base.exact", SHC_F32, 1, .shape = {70}}, {"base.exact", "F64", "f32"}},
        {CODES, {"base.codes", SHC_I8, 1, .shape = {777}, .is_frozen = true}, {"U8", "i8"}},
        {FROZEN,
         {"base.frozen", SHC_F32, 1, .shape = {200}},
         {"no optimizer state", "base.frozen"}},
    };
    scene here = begin(self);
    for (size_t i = 0; i < SHC_COUNT_OF(changes); i++) {
        specimen_form form = specimen_usual();
        form.parameters[changes[i].parameter] = changes[i].instead;
        change_model(&here, form);
        expect_error(load(&here, here.path.text), SHC_ERR_ARGUMENT, here.path.text,
                     changes[i].words[0], changes[i].words[1], changes[i].words[2]);
        expect_unchanged(&here);
    }
    specimen_form form = specimen_usual();
    form.states[1].dtype = SHC_I32;
    change_model(&here, form);
    expect_error(load(&here, here.path.text), SHC_ERR_ARGUMENT, "exp_avg_sq", "BF16", "i32");
    expect_error(load(&here, folder_path(here.folder, "absent").text), SHC_ERR_SYSTEM,
                 "No such file");
    expect_unchanged(&here);
    end(&here);
}

static void ranks_that_differ_are_refused(const test_rank *self)
{
    scene here = begin(self);
    specimen *net = here.net;
    bool is_odd = self->rank == self->ranks - 1;
    test_path other = folder_path(here.folder, "other");
    expect_error(save(&here, is_odd ? other.text : here.path.text), SHC_ERR_ARGUMENT, other.text,
                 here.path.text);
    expect_error(save(&here, is_odd ? NULL : here.path.text), SHC_ERR_ARGUMENT, "needs a path");
    expect_error(load(&here, self->rank == 0 ? NULL : here.path.text), SHC_ERR_ARGUMENT,
                 "needs a path");

    net->checkpoint.step = is_odd ? 77 : 2;
    expect_error(save(&here, here.path.text), SHC_ERR_ARGUMENT, "step is 77 here, but 2");
    net->checkpoint.step = 2;

    net->checkpoint.state_count = is_odd ? 1 : 2;
    expect_error(save(&here, here.path.text), SHC_ERR_ARGUMENT, "states", "exp_avg_sq");
    expect_error(load(&here, here.path.text), SHC_ERR_ARGUMENT, "states", "exp_avg_sq");
    net->checkpoint.state_count = 0;
    shc_status status =
        shc_model_load(net->model, here.path.text, is_odd ? NULL : &net->checkpoint);
    expect_error(alike(&here, status), SHC_ERR_ARGUMENT, "checkpoint is NULL here, but given");
    net->checkpoint.state_count = 2;

    net->form.states[0].dtype = is_odd ? SHC_I32 : SHC_F32;
    expect_error(save(&here, here.path.text), SHC_ERR_ARGUMENT, "i32", "f32");
    net->form.states[0].dtype = SHC_F32;
    expect_unchanged(&here);
    end(&here);
}

static void names_that_a_file_cannot_hold_are_refused(const test_rank *self)
{
    static const char *const names[][2] = {
        {"__metadata__", "reserved"},  {"__optimizer__/exp_avg/base.bias", "reserved"},
        {"a\xff", "not UTF-8"},        {"\xc0\xaf", "not UTF-8"},
        {"\xed\xa0\x80", "not UTF-8"}, {"a\xe2\x82", "not UTF-8"}};
    scene here = begin(self);
    for (size_t i = 0; i < SHC_COUNT_OF(names); i++) {
        specimen_form form = specimen_usual();
        form.parameters[WEIGHT].name = names[i][0];
        change_model(&here, form);
        expect_error(save(&here, here.path.text), SHC_ERR_ARGUMENT, names[i][1]);
    }
    end(&here);
}

static void bad_states_are_refused(const test_rank *self)
{
    scene here = begin(self);
    shc_optimizer_state good = here.net->form.states[1];
    const struct {
        shc_optimizer_state state;
        const char *words;
    } bad[] = {
        {{NULL, SHC_BF16, good.spans}, "state 1 needs a name"},
        {{"", SHC_BF16, good.spans}, "state 1 needs a name"},
        {{"a/b", SHC_BF16, good.spans}, "state 1 needs a name"},
        {{"\xff", SHC_BF16, good.spans}, "state 1 needs a name"},
        {{"12345678901234567890123456789012345678901234567890123456789012345", SHC_BF16,
          good.spans},
         "state 1 needs a name"},
        {{"exp_avg", SHC_BF16, good.spans}, "given twice"},
        {{"v", SHC_DTYPE_DEFAULT, good.spans}, "needs a dtype"},
        {{"v", SHC_BF16, NULL}, "has no array"},
    };
    for (size_t i = 0; i < SHC_COUNT_OF(bad); i++) {
        here.net->form.states[1] = self->rank == 0 ? bad[i].state : good;
        expect_error(save(&here, here.path.text), SHC_ERR_ARGUMENT, bad[i].words);
        expect_error(load(&here, here.path.text), SHC_ERR_ARGUMENT, bad[i].words);
    }
    here.net->form.states[1] = good;
    here.net->checkpoint.states = NULL;
    expect_error(save(&here, here.path.text), SHC_ERR_ARGUMENT, "states is NULL");
    here.net->checkpoint.size = 0;
    expect_error(load(&here, here.path.text), SHC_ERR_ARGUMENT, "checkpoint->size");
    end(&here);
}

static void a_save_needs_an_update_and_the_path_of_a_file(const test_rank *self)
{
    scene here = begin(self);
    test_path pipe = folder_path(here.folder, "pipe");
    expect_equal(self->rank == 0 ? mkfifo(pipe.text, 0600) : 0, 0);
    expect_error(save(&here, pipe.text), SHC_ERR_ARGUMENT, "not a regular file");
    expect_error(load(&here, pipe.text), SHC_ERR_ARGUMENT, "not a regular file");
    if (self->rank == 0) {
        folder_remove(pipe);
    }
    expect_error(save(&here, here.folder.text), SHC_ERR_ARGUMENT, "not a regular file");
    expect_error(save(&here, folder_path(here.folder, "").text), SHC_ERR_ARGUMENT,
                 "name of a file");
    expect_error(save(&here, folder_path(here.folder, "absent/model").text), SHC_ERR_SYSTEM,
                 "its folder", "No such file");
    expect_ok(shc_model_end_update(here.net->model));
    expect_error(save(&here, here.path.text), SHC_ERR_STATE, "not in an update");
    expect_error(load(&here, here.path.text), SHC_ERR_STATE, "not in an update");
    expect_ok(shc_model_begin_update(here.net->model));
    end(&here);
}

const rank_case checkpoint_refusal_cases[] = {
    {CASE(a_load_into_another_model_changes_nothing), .on = ON_3},
    {CASE(ranks_that_differ_are_refused), .on = ON_3 | ON_2X2},
    {CASE(names_that_a_file_cannot_hold_are_refused), .on = ON_1},
    {CASE(bad_states_are_refused), .on = ON_2},
    {CASE(a_save_needs_an_update_and_the_path_of_a_file), .on = ON_2},
    {0},
};
