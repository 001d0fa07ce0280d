/* A model's state. It is its caller's thread's alone, except for what it shares with the engine:
 * the turns and the reads, which the engine's lock guards. */
#ifndef SHC_MODEL_MODEL_H
#define SHC_MODEL_MODEL_H

#include "engine/window.h"
#include "model/turns.h"

typedef enum shc_model_phase {
    SHC_MODEL_DECLARING = 1,
    SHC_MODEL_TRAINING = 2,
    SHC_MODEL_UPDATING = 4,
    SHC_MODEL_FAILED = 8, /* as far as its caller has been told */
    SHC_MODEL_COMMITTED = SHC_MODEL_TRAINING | SHC_MODEL_UPDATING
} shc_model_phase;

typedef struct shc_group_state {
    shc_piece *pieces; /* one for each flat that does not persist */
    shc_read read;
    shc_block *gathered; /* from the start of its gather until its last release */
    size_t holds;
    shc_block *gradient; /* from its first view until it is submitted */
} shc_group_state;

/* All that commit makes. */
typedef struct shc_model_state {
    shc_comm *comm;
    shc_device device;
    shc_layout layout;
    shc_window *window; /* the shards */
    shc_pool pool;
    shc_turns turns;
    shc_group_state *groups;
    bool *has_gradient; /* by parameter: its view has been asked for, and not yet submitted */
    shc_piece *pieces;  /* of `refresh`, and then of each group */
    char *persistent;
    shc_read refresh;
    shc_request *update_end; /* checks, in the background, that every rank ended its update */
} shc_model_state;

struct shc_model {
    shc_comm *parent; /* until commit */
    shc_declaration declaration;
    shc_model_phase phase;
    shc_model_state state;
    /* For shc_model_abort(), from any thread. Commit's release pairs with its acquire. */
    _Atomic(shc_comm *) committed_comm;
};

/* Refuses a call of `function` unless the model is in one of `phases`. */
shc_status shc_model_check(const shc_model *model, const char *function, unsigned phases);

/* Takes the engine's lock, and lets it go. Leaving passes on `status`, and notes a failure. */
void shc_model_enter(shc_model *model);
shc_status shc_model_leave(shc_model *model, shc_status status);

/* Waits for reads and gradients. Collective, and the lock is held. */
shc_status shc_model_drain(shc_model *model);

/* Refuses `function` while a group has gradient views that were never submitted. */
shc_status shc_model_check_submitted(const shc_model *model, const char *function);

shc_residence shc_model_residence(const shc_model *model, int parameter);

#endif
