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

typedef struct shc_programs {
    struct {
        shc_task task; /* with no dtype while it is empty */
        shc_plan plan;
    } plans[SHC_KEPT_PLANS];
    /* Each is NULL or an array: by root where there is one, and otherwise of one. */
    shc_program *by_kind[SHC_ALGORITHM_END][SHC_COLLECTIVE_END];
} shc_programs;

/* Makes a program of the schedule, which it frees if that fails. */
shc_status shc_program_init(shc_program *program, shc_schedule *schedule);
void shc_program_clear(shc_program *program);

shc_status shc_programs_find(shc_comm *comm, const shc_task *task, int root, shc_plan *plan,
                             shc_program **program);
void shc_programs_free(shc_programs *programs, int ranks);

#endif
