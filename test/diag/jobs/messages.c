/* Scenarios in which a message goes wrong. The chosen rank and the next are its two sides. */
#include <signal.h>

#include "diag/jobs/job.h"

static float activations[1 << 20];

static int partner(void)
{
    return is_chosen() ? self.chosen + 1 : self.chosen;
}

static bool is_a_side(void)
{
    return is_chosen() || self.rank == self.chosen + 1;
}

static shc_status send_activations(shc_comm *world, size_t count)
{
    return shc_send(activations, count, SHC_F32, partner(), 4, world, LABELLED("h.11"));
}

static shc_status receive_activations(shc_comm *world, size_t count, shc_dtype dtype)
{
    return shc_receive(activations, count, dtype, partner(), 4, world, NULL);
}

static shc_status end_step(shc_comm *world)
{
    return shc_barrier(world, NULL);
}

static shc_comm *open_and_start(void)
{
    shc_comm *world = open_world();
    start_together();
    await("started", self.ranks);
    return world;
}

/* PyTorch 172668. One element is enough. */
static shc_status both_sides_send_before_they_receive(void)
{
    shc_comm *world = open_and_start();
    if (is_a_side()) {
        TRY(send_activations(world, 1));
        TRY(receive_activations(world, 1, SHC_F32));
    }
    return end_step(world);
}

static shc_status the_sender_is_in_a_collective(void)
{
    shc_comm *world = open_and_start();
    TRY(is_chosen() ? receive_activations(world, 8, SHC_F32) : SHC_OK);
    return end_step(world);
}

/* The chosen rank sends f32, once it has done `meanwhile`, which may be NULL. */
static shc_status pass_on(shc_dtype received_as, void (*meanwhile)(void))
{
    shc_comm *world = open_and_start();
    if (is_chosen() && meanwhile != NULL) {
        meanwhile();
    }
    if (is_a_side()) {
        TRY(is_chosen() ? send_activations(world, COUNT_OF(activations))
                        : receive_activations(world, COUNT_OF(activations), received_as));
    }
    return end_step(world);
}

static shc_status the_sides_have_other_dtypes(void)
{
    return pass_on(SHC_BF16, NULL);
}

static shc_status the_sender_is_late(void)
{
    return pass_on(SHC_F32, await_report);
}

static void die(void)
{
    raise(SIGKILL);
}

static shc_status the_sender_is_killed(void)
{
    return pass_on(SHC_F32, die);
}

static shc_status the_sender_goes_to_finalize(void)
{
    return pass_on(SHC_F32, finalize_early);
}

const scenario message_scenarios[] = {
    {SCENARIO(both_sides_send_before_they_receive)},
    {SCENARIO(the_sender_is_in_a_collective)},
    {SCENARIO(the_sides_have_other_dtypes)},
    {SCENARIO(the_sender_is_late), .settings = SETTINGS(WARN_SOON)},
    {SCENARIO(the_sender_is_killed), .ends_mpi = true},
    {SCENARIO(the_sender_goes_to_finalize)},
    {0},
};
