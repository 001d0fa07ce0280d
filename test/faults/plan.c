/* Draws plans. A seed gives the same one in every build that has the same transports. */
#include "config.h"

#include "faults/plan.h"

#include <stdio.h>

#include "base/util.h"
#include "engine/timer.h"
#include "support/numbers.h"
#include "support/ranks.h"

#ifdef HAVE_UCX
#define WITH_UCX true
#else
#define WITH_UCX false
#endif

enum {
    QUICK_TIMEOUT_SECONDS = 2,
    SLOW_TIMEOUT_SECONDS = 600, /* beyond the deadline, so that it must play no part */
    /* Of a call, beyond what the library allows itself. It is for a machine under load. */
    GRACE_SECONDS = 20
};

static const char *const algorithms[] = {"auto", "auto", "auto", "direct", "ring", "hier", "log"};

static void lay_out(plan *p, const char *layout)
{
    p->layout = layout;
    for (const char *at = layout; *at != '\0'; at += 1 + (at[1] == ',')) {
        for (int i = 0; i < *at - '0'; i++) {
            p->hosts[p->ranks++] = (int)(at - layout) / 2;
        }
    }
}

static void set_clocks(plan *p)
{
    /* Only a deadline ends the wait for a rank that has left a creation which MPI carries. */
    bool is_told = plan_is_private(p) && !p->starts_with_mpi;
    bool is_gentle = plan_is_harmless(p) || p->fault == FAULT_ABORT;
    bool is_found = p->fault == FAULT_KILL && p->step > 0 && !p->starts_with_mpi;
    p->timeout_seconds =
        is_gentle || is_told || is_found ? SLOW_TIMEOUT_SECONDS : QUICK_TIMEOUT_SECONDS;
    p->connect_timeout_seconds = is_gentle ? SLOW_TIMEOUT_SECONDS : QUICK_TIMEOUT_SECONDS;
    p->deadline_seconds =
        QUICK_TIMEOUT_SECONDS + (unsigned)(SHC_VERDICT_PATIENCE_NS / SHC_SECOND) + GRACE_SECONDS;
}

static void draw_ground(plan *p, uint64_t *random)
{
    static const char *const one[] = {"2", "3", "4", "5"};
    static const char *const several[] = {"1,1", "2,2", "3,1,2", "1,1,1", "1,2", "2,1,1,1"};
    size_t lot = number_draw(random, 6);
    p->ground = p->fault == FAULT_CUT || p->fault == FAULT_DROP || lot < 3 ? GROUND_TEST_HOSTS
                : lot == 3 && WITH_UCX                                     ? GROUND_LOOPBACK
                                                                           : GROUND_ONE_HOST;
    lay_out(p, p->ground == GROUND_ONE_HOST ? one[number_draw(random, SHC_COUNT_OF(one))]
                                            : several[number_draw(random, SHC_COUNT_OF(several))]);
    lot = number_draw(random, 5);
    p->moves_with_mpi = p->ground == GROUND_TEST_HOSTS && (lot < 2 || !WITH_UCX);
    p->starts_with_mpi = p->moves_with_mpi || (p->ground == GROUND_TEST_HOSTS && lot == 2);
}

static void draw_moment(plan *p, uint64_t *random)
{
    size_t lot = number_draw(random, 10);
    p->step = lot < 2 ? 0 : 1 + number_draw(random, 60);
    p->ends_at_step = lot == 2;
    p->fuse_us =
        (unsigned)number_draw(random, (size_t)(p->step == 0 ? 500 : 30) << number_draw(random, 8));
}

static void draw_strength(plan *p, uint64_t *random)
{
    p->span = (plan_span)number_draw(random, 3);
    p->span_ms = 1 + (unsigned)number_draw(random, (size_t)100 << number_draw(random, 5));
    size_t lot = number_draw(random, 1 << 20);
    switch (p->fault) {
    case FAULT_ALLOCATIONS:
        p->amount = (unsigned)(lot % 150);
        p->span = p->span == SPAN_BRIEF ? SPAN_BRIEF : SPAN_FOR_GOOD;
        break;
    case FAULT_ADDRESS_SPACE:
    case FAULT_DESCRIPTORS:
        p->amount = (unsigned)(p->fault == FAULT_DESCRIPTORS ? lot % 12 : lot % 20000) >> lot % 5;
        p->span = SPAN_FOR_GOOD;
        break;
    case FAULT_DROP:
        p->amount = (unsigned)(p->span == SPAN_BRIEF ? 2 + lot % 20 : 10 + lot % 60);
        p->span = p->span == SPAN_BRIEF ? SPAN_BRIEF : SPAN_FOR_GOOD;
        break;
    case FAULT_KILL:
    case FAULT_ABORT:
        p->span = SPAN_FOR_GOOD;
        break;
    default:
        break;
    }
}

plan plan_draw(uint64_t seed)
{
    uint64_t random = number_hash(seed, 0, 0);
    /* So any eight seeds in a row have every fault. */
    plan p = {.seed = seed, .fault = (plan_fault)(seed % FAULT_NONE)};
    if (SANITIZED && p.fault == FAULT_ADDRESS_SPACE) {
        p.fault = FAULT_ALLOCATIONS; /* a sanitizer ends the process when it can map no more */
    }
    draw_ground(&p, &random);
    draw_moment(&p, &random);
    draw_strength(&p, &random);
    p.victim = (int)number_draw(&random, (size_t)p.ranks);
    p.algorithm = (int)number_draw(&random, SHC_COUNT_OF(algorithms));
    p.retries = number_draw(&random, 2) == 0;
    p.protects = number_draw(&random, 2) == 0;
    p.aborts = number_draw(&random, 2) == 0;
    set_clocks(&p);
    return p;
}

plan plan_tour(const char *layout, bool uses_mpi, plan_fault fault, plan_span span, unsigned amount)
{
    plan p = {.ground = uses_mpi            ? GROUND_TEST_HOSTS
                        : layout[1] == '\0' ? GROUND_ONE_HOST
                                            : GROUND_LOOPBACK,
              .starts_with_mpi = uses_mpi,
              .moves_with_mpi = uses_mpi,
              .is_tour = true,
              .retries = span == SPAN_BRIEF,
              .aborts = true,
              .protects = true,
              .fault = fault,
              .span = span,
              .amount = amount};
    lay_out(&p, layout);
    set_clocks(&p);
    return p;
}

bool plan_is_harmless(const plan *p)
{
    return p->fault == FAULT_NONE || (p->span == SPAN_BRIEF && p->fault != FAULT_ALLOCATIONS);
}

bool plan_is_private(const plan *p)
{
    return p->fault >= FAULT_ABORT && p->fault <= FAULT_DESCRIPTORS;
}

bool plan_dooms(const plan *p, int rank)
{
    return rank == p->victim &&
           (p->fault == FAULT_KILL || (p->fault == FAULT_STOP && p->span == SPAN_FOR_GOOD));
}

/* MPI cannot leave a rank out, or get its collectives back in step. */
bool plan_recovers(const plan *p)
{
    return !p->moves_with_mpi && p->sabotage == SABOTAGE_NONE;
}

plan_path plan_path_of(const plan *p)
{
    return p->ground == GROUND_ONE_HOST ? PATH_ONE_HOST
           : p->moves_with_mpi          ? PATH_MPI
           : p->starts_with_mpi         ? PATH_UCX_FROM_MPI
                                        : PATH_UCX;
}

bool plan_is_possible(plan_fault fault, plan_path path)
{
    if (SANITIZED && fault == FAULT_ADDRESS_SPACE) {
        return false;
    }
    return path == PATH_ONE_HOST ? fault != FAULT_CUT && fault != FAULT_DROP
                                 : path == PATH_MPI || WITH_UCX;
}

const char *plan_path_name(plan_path path)
{
    static const char *const names[] = {"", " with UCX", " with UCX from MPI", " with MPI"};
    return names[path];
}

const char *plan_algorithm(const plan *p)
{
    return algorithms[p->algorithm];
}

const char *plan_fault_name(plan_fault fault)
{
    static const char *const names[] = {"kill",        "stop", "abort", "allocations", "addresses",
                                        "descriptors", "cut",  "drop",  "none"};
    return names[fault];
}

void plan_describe(const plan *p, char *text, size_t capacity)
{
    static const char *const grounds[] = {"one host", "loopback", "test hosts"};
    static const char *const spans[] = {"briefly", "until noticed", "for good"};
    char amount[16] = "";
    if (p->fault >= FAULT_ALLOCATIONS && p->fault != FAULT_CUT) {
        snprintf(amount, sizeof amount, " (%u)", p->amount);
    }
    snprintf(text, capacity, "%s%s %s, rank %d, %u us into %s %u, on %s %s%s, %s",
             plan_fault_name(p->fault), amount, spans[p->span], p->victim, p->fuse_us,
             p->ends_at_step ? "the end at step" : "step", (unsigned)p->step, grounds[p->ground],
             p->layout, plan_path_name(plan_path_of(p)), plan_algorithm(p));
}
