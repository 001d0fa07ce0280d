/* The caches of plans and schedules. */
#include "engine/program.h"

#include <stdlib.h>

#include "base/hash.h"
#include "engine/comm.h"
#include "engine/express.h"

static const shc_recipe *find_recipe(shc_comm *comm, const shc_task *task)
{
    uint64_t kind = task->collective | task->dtype << 8 | task->output_dtype << 16 | task->op << 24;
    size_t slot = shc_hash_word(kind << 32, task->block_elements) % SHC_KEPT_PLANS;
    shc_recipe *kept = &comm->programs.recipes[slot];
    if (!shc_task_equals(&kept->task, task)) {
        kept->task = *task;
        kept->plan = shc_plan_choose(comm->placement, &comm->settings, task);
        kept->is_express = shc_express_takes_plan(comm->placement, task, &kept->plan);
    }
    return kept;
}

static size_t variants(shc_collective collective, int ranks)
{
    return shc_collective_has_root(collective) ? (size_t)ranks : 1;
}

void shc_program_clear(shc_program *program)
{
    shc_schedule_free(program->schedule);
    free(program->views);
    free(program->transfers);
    free(program->inputs);
    *program = (shc_program){0};
}

shc_status shc_program_init(shc_program *program, shc_schedule *schedule)
{
    int ranks = schedule->placement->ranks;
    program->schedule = schedule;
    program->views = calloc(SHC_LANES * (size_t)schedule->value_count, sizeof *program->views);
    program->transfers =
        calloc(SHC_LANES * (size_t)schedule->transfer_count + 1, sizeof *program->transfers);
    program->inputs = calloc(shc_program_input_room(schedule), sizeof *program->inputs);
    if (program->views == NULL || program->transfers == NULL || program->inputs == NULL) {
        shc_program_clear(program);
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a schedule of %d ranks", ranks);
    }
    return SHC_OK;
}

static shc_status find_place(shc_comm *comm, const shc_recipe *recipe, int root,
                             shc_program **program)
{
    if (recipe->plan.is_one_hop) {
        *program = &comm->programs.one_hop;
        return SHC_OK;
    }
    shc_collective collective = recipe->task.collective;
    shc_program **kind = &comm->programs.by_kind[recipe->plan.algorithm][collective];
    if (*kind == NULL) {
        *kind = calloc(variants(collective, comm->ranks), sizeof **kind);
        if (*kind == NULL) {
            return shc_fail(SHC_ERR_MEMORY, "out of memory for the schedules of %d ranks",
                            comm->ranks);
        }
    }
    *program = &(*kind)[root];
    return SHC_OK;
}

shc_status shc_programs_find(shc_comm *comm, const shc_task *task, int root,
                             const shc_recipe **recipe, shc_program **program)
{
    *recipe = find_recipe(comm, task);
    SHC_TRY(find_place(comm, *recipe, root, program));
    if ((*program)->schedule != NULL) {
        return SHC_OK;
    }
    shc_schedule *schedule;
    SHC_TRY(shc_plan_schedule(&(*recipe)->plan, comm->placement, task->collective, comm->rank, root,
                              &schedule));
    return shc_program_init(*program, schedule);
}

void shc_programs_free(shc_programs *programs, int ranks)
{
    shc_program_clear(&programs->one_hop);
    for (int algorithm = 0; algorithm < SHC_ALGORITHM_END; algorithm++) {
        for (shc_collective collective = 0; collective < SHC_COLLECTIVE_END; collective++) {
            shc_program *kind = programs->by_kind[algorithm][collective];
            for (size_t i = 0; kind != NULL && i < variants(collective, ranks); i++) {
                shc_program_clear(&kind[i]);
            }
            free(kind);
        }
    }
}
