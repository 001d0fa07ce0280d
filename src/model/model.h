/* A model's state. It is its caller's thread's alone, except for what it shares with the engine:
 * the turns, the reducer, their counters and the reads, which the engine's lock guards. */
#ifndef SHC_MODEL_MODEL_H
#define SHC_MODEL_MODEL_H

#include "model/host_copy.h"
#include "model/residents.h"
#include "model/scaling.h"
#include "model/turns.h"

#define SHC_BOUNCE_BYTES ((size_t)4 << 20)

typedef enum shc_model_phase {
    SHC_MODEL_DECLARING = 1,
    SHC_MODEL_TRAINING = 2,
    SHC_MODEL_UPDATING = 4,
    SHC_MODEL_FAILED = 8, /* as far as its caller has been told */
    SHC_MODEL_CLOSED = 16,
    SHC_MODEL_COMMITTED = SHC_MODEL_TRAINING | SHC_MODEL_UPDATING
} shc_model_phase;

typedef struct shc_group_state {
    shc_piece *pieces; /* one for each flat that does not persist */
    shc_read read;
    const char *gathered; /* from the start of its gather until it is dropped */
    shc_block *block;     /* in which that lies; NULL for the host's copy */
    size_t acquisitions;  /* the caller's, without those that ties have brought */
    uint64_t last_call;   /* of those that acquire; in one, a group counts as one use */

    shc_block *view; /* from the first gradient that is asked for until they are submitted */
    shc_block *sum;  /* of the passes that have not been sent */
    int passes;
} shc_group_state;

typedef struct shc_parameter_state {
    bool has_view; /* its gradient has been asked for, and not yet submitted */
    /* A tied parameter's view is a block of its own size. Once that is submitted, its original
     * carries it, with those of its other ties added in, until its own group is submitted. */
    shc_block *view;
    bool is_carried;
    shc_block *carried;
} shc_parameter_state;

/* What the ranks combine at the start of an update, by the maximum of each byte. */
typedef struct shc_step_tally {
    uint8_t loss_scale[sizeof(double)];
    uint8_t inverted_loss_scale[sizeof(double)];
    uint8_t has_gradient[]; /* by parameter, and then by span */
} shc_step_tally;

/* All that commit makes. */
typedef struct shc_model_state {
    shc_team team;
    shc_comm *comm;    /* the team's `all` */
    shc_device device; /* on a GPU, it queues its work on the program's stream */
    shc_device host;   /* the communicator's, which it outlasts */
    shc_gpu *gpu;      /* or NULL */
    shc_mark *mark;
    char *bounce; /* host memory that the device reaches too. No work on it outlasts a call. */
    bool is_bounce_pinned;
    shc_layout layout;
    shc_pool pool;
    shc_model_counters counters;
    shc_group_state *groups;
    shc_parameter_state *parameters;

    shc_window *window; /* the shards */
    shc_residents residents;
    uint64_t acquiring_calls;
    shc_host_copies host_copies;
    char *persistent;
    shc_read refreshes[2]; /* of the persistent flats: those that are trained, and the frozen */
    shc_piece *pieces;     /* of those, and then of each group */

    shc_reducer reducer;
    shc_turns turns;
    shc_step_tally *tally;
    bool has_submitted;         /* any gradient, since the last update */
    shc_gradient_info measures; /* its size is 0 until they have been taken in this update */

    uint8_t frozen_may_have_changed;
    shc_request *update_end; /* combines that, and checks that every rank ended its update */
} shc_model_state;

struct shc_model {
    shc_comm *parent; /* until commit */
    shc_declaration declaration;
    shc_model_phase phase;
    shc_loss_scale loss_scale;
    shc_model_state state;
    /* For shc_model_abort(), from any thread. Commit's release pairs with its acquire. */
    _Atomic(shc_comm *) committed_comm;
};

/* Refuses a call of `function` unless the model is in one of `phases`. */
shc_status shc_model_check(const shc_model *model, const char *function, unsigned phases);

/* Takes the engine's lock, and lets it go. Leaving passes on `status`, and notes a failure. */
void shc_model_enter(shc_model *model);
shc_status shc_model_leave(shc_model *model, shc_status status);

/* The same for what an exchange has returned, which takes the lock itself. */
shc_status shc_model_note(shc_model *model, shc_status status);

/* Takes the lock, and fails the model on all ranks with an error that only this one has seen. */
shc_status shc_model_drop_out(const shc_model_state *state, shc_status status);

/* ---- memory.c ---- */

/* The state is to be closed even if this fails. */
shc_status shc_model_open_memory(shc_model *model);
void shc_model_close_memory(shc_model_state *state);

/* Refuses a buffer of the caller's that the model's device cannot work on. */
shc_status shc_model_check_reach(const shc_model *model, const void *data, const char *what);

/* Puts *mark at the end of the program's stream, if there is one. An error fails the model, since
 * work may have been lost. The lock is held. */
shc_status shc_model_mark(shc_model_state *state, shc_mark **mark);

/* Waits, as part of `function`, for all that the program's stream has. */
shc_status shc_model_await_stream(shc_model *model, const char *function);

/* The same, and then *data is where the CPU can read those bytes: at most SHC_BOUNCE_BYTES. */
shc_status shc_model_fetch(shc_model *model, const char *function, const char **data, size_t bytes);

/* ---- gather.c ---- */

/* Prepares the reads and the residents. */
shc_status shc_gathers_start(shc_model *model);

/* As shc_window_wait(). The lock is held. */
shc_status shc_gathers_wait(shc_model_state *state, const shc_read *read);

/* All of a flat, with no destination yet. */
shc_piece shc_piece_of(const shc_layout *layout, const shc_flat *flat);

/* Where a parameter is, or NULL if it is not resident. */
const char *shc_model_find_data(const shc_model *model, int parameter);

/* ---- gradients.c ---- */

/* Tells the pool the sizes of the tied parameters' views. */
void shc_gradients_announce(shc_model *model);

/* Refuses `function` while there are gradient views that were never submitted. */
shc_status shc_gradients_check_submitted(const shc_model *model, const char *function);

/* Collective. Sends all that is held back, and waits until all is in the gradient shards. */
shc_status shc_gradients_finish(shc_model *model);

/* After that, starts them from zero again. */
void shc_gradients_forget(shc_model *model);

/* ---- passes.c ---- */

/* Takes over *view, which may be NULL, as gradients of a group that has a bucket. They are sent
 * now, or added up with later ones. After an error, nothing has changed or the model has failed. */
shc_status shc_passes_add(shc_model *model, int group, shc_block **view, bool ends_pass);

/* Sends what has been added up so far. */
shc_status shc_passes_flush(shc_model *model);

/* ---- compare.c ---- */

/* Collective among the replicas. Those that start apart, as from a seed for each rank, would stay
 * so without a word. */
shc_status shc_compare_replicas(shc_model *model, const char *function);

/* ---- measure.c. Both are collective. ---- */

/* Finds which parameters have gradients. No rank returns before all have called it. */
shc_status shc_measure_tally(shc_model *model, const char *function);

/* Unscales and clips the gradient shards, and moves the loss scale on. */
shc_status shc_measure_scale(shc_model *model, const char *function);

/* ---- spans.c ---- */

/* As shc_model_parameter_span(), for a caller that only reads. */
shc_span shc_model_own_span(const shc_model *model, int parameter);

/* An optimizer that works on flat spans may have written anything there. */
void shc_spans_zero_padding(const shc_model *model);

/* ---- update.c ---- */

/* Waits for reads, and for the last update's end. The lock is held. */
shc_status shc_model_drain_reads(shc_model_state *state);

#endif
