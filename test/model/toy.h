/* A sharded model beside an unsharded reference. Every rank keeps the whole reference, and works
 * out the other ranks' gradients from a formula, so it never depends on the library.
 * On a rank that has a GPU the model is there, and values are written and checked on its stream. */
#ifndef SHC_TEST_TOY_H
#define SHC_TEST_TOY_H

#include "shardcoll_model.h"
#include "support/ranks.h"

enum {
    TOY_MOST_PARAMETERS = 64,
    TOY_PERIOD = 251 /* values repeat, so that the reference stays small */
};

typedef struct toy_parameter {
    int group;
    shc_dtype dtype;
    size_t elements;
    int original;   /* its own number, unless it is tied. All below are the original's. */
    bool is_frozen; /* integers are */
    bool has_gradient;
    double values[TOY_PERIOD];
    double gradient[TOY_PERIOD]; /* summed over all ranks, since the last update */
} toy_parameter;

typedef struct toy {
    const test_rank *self;
    shc_model *model;
    shc_model_config config;
    bool adds_gradients; /* with shc_model_add_gradient(), and not in place */
    int groups;
    int count;
    toy_parameter parameters[TOY_MOST_PARAMETERS];
} toy;

/* Gradients are summed, in their own dtype. Nothing persists, is prefetched or is kept. */
shc_model_config toy_config(void);

/* Puts a model in the memory that this rank has. With a GPU in the job, no host keeps a copy. */
void toy_place(shc_model_config *config);

/* Groups are called "g0", "g1" and so on, and parameters "p0", "p1". */
toy *toy_create(const test_rank *self, shc_comm *comm, shc_model_config config);
int toy_add_group(toy *net, unsigned flags);
int toy_add_shaped(toy *net, int group, shc_dtype dtype, int dimensions, const size_t *shape);
int toy_add(toy *net, int group, shc_dtype dtype, size_t elements);
int toy_tie(toy *net, int group, int original);
void toy_freeze(toy *net, int parameter);

/* Commits, and then sets the first values. */
void toy_commit(toy *net);

/* A committed model of equal groups, each with one f32 parameter of the same number. */
toy *toy_stack(const test_rank *self, shc_comm *comm, shc_model_config config, int groups,
               size_t elements);
void toy_destroy(toy *net);

shc_model_info toy_info(const toy *net);
shc_model_counters toy_counters(const toy *net);
shc_parameter_info toy_parameter_info(const toy *net, int parameter);

/* Inside an update: gives every element a new value, which is not 0. */
void toy_set_values(toy *net, uint64_t seed);

/* Queue the writing and the checking of elements `first` to `first + count` of an endless
 * repetition of `period`, at `data`. */
void toy_write(void *data, shc_dtype dtype, size_t first, size_t count,
               const double period[TOY_PERIOD]);
void toy_expect(const void *data, shc_dtype dtype, size_t first, size_t count,
                const double period[TOY_PERIOD], double slack);

/* Queues the writing of one value to all. */
void toy_fill(void *data, shc_dtype dtype, size_t count, double value);

/* Waits for the stream, and gives one element. */
double toy_load(const void *data, size_t index, shc_dtype dtype);

/* An element of the reference. */
double toy_value(const toy *net, int parameter, size_t index);

/* The parameter must be resident, aligned, and equal to the reference. */
void toy_expect_values(const toy *net, int parameter);

/* Acquires a group, checks all its parameters and releases it. */
void toy_read(const toy *net, int group);
void toy_read_all(const toy *net);

/* Writes and submits this rank's gradients of a group. `seed` picks the values, and bit i of
 * `skipped` leaves parameter i out. toy_account() adds a rank's to the reference. */
void toy_submit(const toy *net, int group, uint64_t seed, uint64_t skipped);
void toy_account(toy *net, int rank, int group, uint64_t seed, uint64_t skipped);

/* Both, for a group that every rank submits whole. */
void toy_backward(toy *net, int group, uint64_t seed);

/* Inside an update: the gradient shards must equal the reference. */
void toy_expect_gradients(const toy *net);

/* The norm of the reference's gradients. */
double toy_norm(const toy *net);

/* Inside an update: subtracts the gradients through the flat spans, and ends it. */
void toy_descend(toy *net);

/* A whole update: checks the gradients, and descends. */
void toy_step(toy *net);

#endif
