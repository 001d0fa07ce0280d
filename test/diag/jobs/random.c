/* Scenarios of random programs: correct ones, and ones with one planted fault. The number on the
 * command line is the seed. */
#include <signal.h>

#include "diag/jobs/program.h"
#include "support/numbers.h"

enum {
    LONG_DELAYS = 2,
    LONG_DELAY_MS = 1600
};

typedef struct fault {
    program program; /* each rank's own copy, which the culprit changes */
    int index;
    step *step;
    bool is_mine;
} fault;

static shc_status a_random_program_is_left_alone(void)
{
    program p = program_generate(self.chosen);
    for (int i = 0; i < LONG_DELAYS; i++) {
        step *s = &p.steps[number_draw(&p.draws, PROGRAM_STEPS)];
        s->delay_ms[program_draw_member(&p, s->group)] = LONG_DELAY_MS;
    }
    return program_run(&p, -1, NULL);
}

/* Picks a step, which becomes a reduction, so that every member needs every other; and one of its
 * members, whom the file "culprit" then names. */
static void plant(fault *f)
{
    f->program = program_generate(self.chosen);
    f->index = (int)number_draw(&f->program.draws, PROGRAM_STEPS - 1);
    f->step = &f->program.steps[f->index];
    f->step->call = f->step->call == STEP_REDUCE_SCATTER ? STEP_REDUCE_SCATTER : STEP_ALL_REDUCE;
    f->is_mine = program_draw_member(&f->program, f->step->group) == self.rank;
    if (f->is_mine) {
        announce("culprit", "%d", self.rank);
    }
}

static shc_status run_with(void (*spoil)(step *s))
{
    fault f;
    plant(&f);
    if (f.is_mine) {
        spoil(f.step);
    }
    return program_run(&f.program, -1, NULL);
}

static void spoil_count(step *s)
{
    s->count++;
}

static void spoil_dtype(step *s)
{
    s->dtype = SHC_F32;
}

static void spoil_label(step *s)
{
    s->label[0] = 'S';
}

static void spoil_op(step *s)
{
    s->op = SHC_MAX;
}

static shc_status a_random_rank_has_a_wrong_count(void)
{
    return run_with(spoil_count);
}

static shc_status a_random_rank_has_a_wrong_dtype(void)
{
    return run_with(spoil_dtype);
}

static shc_status a_random_rank_has_a_wrong_label(void)
{
    return run_with(spoil_label);
}

static shc_status a_random_rank_has_a_wrong_op(void)
{
    return run_with(spoil_op);
}

/* The next step is on the same group, where the culprit takes it for the one that it skipped. */
static shc_status a_random_rank_skips_a_call(void)
{
    fault f;
    plant(&f);
    f.step[1].group = f.step->group;
    f.step[1].root = 0;
    f.step->is_skipped = f.is_mine;
    return program_run(&f.program, -1, NULL);
}

/* Two blocking reductions, on the world and then on the culprit's group. All but the culprit are
 * held in the first, so it is alone on its side of the cycle. */
static shc_status a_random_rank_swaps_two_calls(void)
{
    fault f;
    plant(&f);
    f.step->manner = STEP_BLOCKS;
    step on_world = *f.step;
    on_world.group = 0;
    if (f.step->group == 0) {
        f.step->group = 1;
        f.program.members[1] = f.program.members[0];
    }
    f.step[1] = f.is_mine ? on_world : *f.step;
    f.step[0] = f.is_mine ? *f.step : on_world;
    return program_run(&f.program, -1, NULL);
}

/* The step blocks, since ranks that poll are never proved to be stuck. */
static shc_status run_interrupted(void (*interruption)(void))
{
    fault f;
    plant(&f);
    f.step->manner = STEP_BLOCKS;
    return program_run(&f.program, f.is_mine ? f.index : -1, interruption);
}

static void die(void)
{
    await("started", self.ranks);
    raise(SIGKILL);
}

static shc_status a_random_rank_sleeps(void)
{
    return run_interrupted(await_report);
}

static shc_status a_random_rank_finalizes_early(void)
{
    return run_interrupted(finalize_early);
}

static shc_status a_random_rank_dies(void)
{
    return run_interrupted(die);
}

const scenario random_scenarios[] = {
    {SCENARIO(a_random_program_is_left_alone)},
    {SCENARIO(a_random_rank_has_a_wrong_count)},
    {SCENARIO(a_random_rank_has_a_wrong_dtype)},
    {SCENARIO(a_random_rank_has_a_wrong_label)},
    {SCENARIO(a_random_rank_has_a_wrong_op)},
    {SCENARIO(a_random_rank_skips_a_call)},
    {SCENARIO(a_random_rank_swaps_two_calls)},
    {SCENARIO(a_random_rank_sleeps), .settings = SETTINGS(WARN_SOON)},
    {SCENARIO(a_random_rank_finalizes_early)},
    {SCENARIO(a_random_rank_dies), .ends_mpi = true},
    {0},
};
