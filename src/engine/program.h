/* A communicator's plans and schedules, each made on first use and then kept. */
#ifndef SHC_ENGINE_PROGRAM_H
#define SHC_ENGINE_PROGRAM_H

#include "kernel/kernel.h"
#include "schedule/plan.h"
#include "transport/network.h"

enum {
    SHC_MESSAGE_NONE,
    SHC_MESSAGE_COPYING,
    SHC_MESSAGE_WHOLE
};

/* Where a value is, in the wave that a lane is running. */
typedef struct shc_view {
    char *base;
    int region;      /* as in a letter */
    bool spread;     /* blocks lie as in that buffer, with block 0's slice at `base`; else packed */
    uint8_t message; /* in a call on a GPU: how far its message is ready */
} shc_view;

/* A schedule, with the state that each lane needs to run it. */
typedef struct shc_program {
    shc_schedule *schedule;
    shc_view *views;          /* by lane and value */
    shc_transfer *transfers;  /* by lane and transfer; a local send keeps its letter's number */
    shc_kernel_input *inputs; /* of the step in hand */
} shc_program;

enum {
    SHC_KEPT_PLANS = 16
};

/* All that a call needs besides its buffers. */
typedef struct shc_recipe {
    shc_task task; /* with no dtype while it is empty */
    shc_plan plan;
    bool is_express;
} shc_recipe;

typedef struct shc_programs {
    shc_recipe recipes[SHC_KEPT_PLANS];
    /* Each is NULL or an array: by root where there is one, and otherwise of one. */
    shc_program *by_kind[SHC_ALGORITHM_END][SHC_COLLECTIVE_END];
    shc_program one_hop;
} shc_programs;

/* An express call lists every rank's data there. */
static inline size_t shc_program_input_room(const shc_schedule *schedule)
{
    bool is_local = schedule->placement->host_count == 1;
    return shc_max((size_t)schedule->most_inputs + 1, is_local ? schedule->placement->ranks : 0);
}

/* Makes a program of the schedule, which it frees if that fails. */
shc_status shc_program_init(shc_program *program, shc_schedule *schedule);
void shc_program_clear(shc_program *program);

/* The recipe holds until the next call of this. */
shc_status shc_programs_find(shc_comm *comm, const shc_task *task, int root,
                             const shc_recipe **recipe, shc_program **program);
void shc_programs_free(shc_programs *programs, int ranks);

#endif
