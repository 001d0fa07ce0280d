/* A model with one of everything, and two optimizer states. Its values are a formula of the step,
 * which package.py has too. version-1.safetensors is this model, so it must never change. */
#ifndef SHC_TEST_SPECIMEN_H
#define SHC_TEST_SPECIMEN_H

#include "shardcoll_model.h"
#include "support/ranks.h"

enum {
    EMBEDDING,
    EMPTY,
    SCALAR,
    WEIGHT,
    BIAS,
    GAIN,
    EXACT,
    FROZEN,
    POSITIONS,
    COUNTS,
    SIGNS,
    CODES,
    ODD_NAME,
    HEAD, /* tied to the embedding */
    SPECIMEN_PARAMETERS,

    SPECIMEN_STATES = 2
};

typedef struct specimen_parameter {
    const char *name; /* NULL leaves it out */
    shc_dtype dtype;
    int dimensions;
    size_t shape[2];
    bool is_frozen;
    bool is_tied;
} specimen_parameter;

/* A case may change any of it before it creates the model. */
typedef struct specimen_form {
    shc_model_config config;
    specimen_parameter parameters[SPECIMEN_PARAMETERS];
    shc_optimizer_state states[SPECIMEN_STATES];
} specimen_form;

typedef struct specimen {
    specimen_form form;
    shc_model *model;
    int numbers[SPECIMEN_PARAMETERS]; /* in the model */
    int spans;
    shc_checkpoint checkpoint;
} specimen;

specimen_form specimen_usual(void);

/* It is in an update from creation to destruction. */
specimen *specimen_create(shc_comm *comm, specimen_form form);
void specimen_destroy(specimen *net);

/* Sets the parameters, the states, the step, and a loss scale of step % 101 + 0.1. */
void specimen_set(specimen *net, uint64_t step);

/* Collective. Checks the whole parameters, as every rank gathers them. */
void specimen_expect_values(const specimen *net, uint64_t step);

void specimen_expect_loss_scale(const specimen *net, uint64_t step);

/* Checks the states and the loss scale. */
void specimen_expect_states(const specimen *net, uint64_t step);

/* Collective: each creates the model, does the one thing, and destroys it. */
void specimen_save(shc_comm *comm, specimen_form form, const char *path, uint64_t step);
uint64_t specimen_load(shc_comm *comm, specimen_form form, const char *path); /* and checks it */

#endif
