/* A sharded model: each rank owns an equal shard of the parameters and of their gradients, and
 * gathers a group of parameters only while it needs it. shardcoll-model(7) is the overview.
 *
 *     declare    create, add_group and add_parameter, commit
 *     forward    acquire, data, release                              for each group
 *     backward   acquire, gradient, submit_gradients, release        for each group
 *     update     begin_update, span, end_update                      also to set the first values
 *
 * Between two updates, ranks may use different groups, in different orders, any number of times.
 * Gathers never wait for another rank's program, except for it to end an update. Gradients may: a
 * rank holds only a few unreduced buckets, and a bucket is reduced once every rank has submitted
 * something or finished. So unless all ranks submit the same groups in the same order, call
 * shc_model_end_pass() or shc_model_finish_gradients() before any other collective, and before
 * another model's gradients.
 *
 * Groups and parameters are numbered from 0 in the order of their declaration. One thread at a
 * time may use a model. */
#ifndef SHARDCOLL_MODEL_H
#define SHARDCOLL_MODEL_H

#include "shardcoll.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SHC_MAX_DIMENSIONS 8
#define SHC_MAX_NAME_BYTES 1024
#define SHC_VIEW_ALIGNMENT 256 /* bytes: of every parameter and every gradient */

typedef struct shc_model shc_model;

typedef enum shc_residence {
    SHC_SHARDED = 0,   /* only this rank's shard is here */
    SHC_GATHERING = 1, /* prefetched or kept, and not acquired */
    SHC_RESIDENT = 2,  /* its group is acquired */
    SHC_PERSISTENT = 3
} shc_residence;

typedef struct shc_parameter_info {
    size_t size;
    const char *name; /* lasts as long as the model */
    int group;
    shc_dtype dtype;
    int dimensions;
    shc_residence residence;
    size_t shape[SHC_MAX_DIMENSIONS]; /* the full shape, resident or not */
    size_t elements;
    int is_frozen; /* integers always are */
    int tied_to;   /* the parameter of which this is another name, or -1 */
} shc_parameter_info;

#define SHC_PARAMETER_INFO_INIT                                                              \
    {                                                                                        \
        sizeof(shc_parameter_info), NULL, 0, SHC_DTYPE_DEFAULT, 0, SHC_SHARDED, {0}, 0, 0, 0 \
    }

/* ---- Configuring ---- */

typedef enum shc_memory_kind {
    SHC_MEMORY_HOST = 0,
    SHC_MEMORY_CUDA = 1
} shc_memory_kind;

/* Returns whether a parameter should persist. It must answer alike on all ranks, and must not call
 * the model. */
typedef int (*shc_persistence_rule)(void *context, const shc_parameter_info *parameter);

/* All ranks give the same, except for the fields under "gathering" and "memory". Sizes in elements
 * count those of whole parameters. */
typedef struct shc_model_config {
    size_t size;

    /* What is sharded: at stage 0 nothing, at 1 the optimizer's spans, at 2 the gradients too, and
     * at 3 the parameters too. Below stage 3, every parameter is persistent. */
    int stage;
    /* Each run of this many ranks shares one replica of the model. It divides the number of ranks,
     * and 0 means all of them. */
    int shard_ranks;
    /* Of parameters that are declared with SHC_DTYPE_DEFAULT. */
    shc_dtype dtype;

    /* -- Gradients -- */

    /* SHC_SUM, or SHC_AVG for the mean over ranks and accumulation steps. */
    shc_op gradient_op;
    /* The backward passes of a step. Stages 0 and 1 add up this many on each rank before they
     * reduce them. A step may have more or fewer. */
    int accumulation_steps;
    /* In which passes add up, and the optimizer gets them: SHC_F32, SHC_BF16 or SHC_F16, or
     * SHC_DTYPE_DEFAULT for each parameter's own. SHC_F64 parameters keep theirs throughout. With a
     * loss scale, the optimizer gets SHC_F32 in place of SHC_F16. */
    shc_dtype gradient_dtype;
    /* To which they may be rounded on their way between ranks. The choices are the same. */
    shc_dtype communication_dtype;
    /* Whether buckets are reduced while the backward pass goes on. If not, one is held and not
     * three. */
    int overlaps;
    /* A bucket takes whole groups, last declared first, until the next would take it past either
     * limit. The one in elements holds for each dtype. */
    size_t bucket_bytes;
    size_t bucket_elements;
    /* Gradients are divided by this before they are rounded to `communication_dtype`, and the
     * result makes up for it. */
    double predivide_factor;
    /* If it is not 0, an update scales the gradients down so that their norm is at most this. */
    double max_gradient_norm;
    /* The caller multiplies its loss by this, and an update divides the gradients by it. */
    double loss_scale;
    /* If it is not 0, the scale doubles after this many steps with no overflow. Each overflow from
     * the `loss_scale_hysteresis`th since then halves it, down to `min_loss_scale`. */
    int loss_scale_window;
    int loss_scale_hysteresis;
    double min_loss_scale;

    /* -- Persistence, at stage 3 -- */

    /* A parameter of at most this many elements is persistent: always resident, at one address. */
    size_t parameter_persistence_elements;
    /* A limit on all persistent elements. In declared order, a parameter that would pass it is
     * skipped, and later ones still count. */
    size_t model_persistence_elements;
    /* If set, commit asks it in place of comparing with `parameter_persistence_elements`. */
    shc_persistence_rule persistence_rule;
    void *persistence_context;
    /* If it is not 0, the ranks of a replica on each host set this much aside for gathered copies
     * that they share. */
    size_t host_copy_bytes;

    /* -- Gathering, at stage 3. These follow the order of the step before. -- */

    /* Groups whose use begins within this many elements are gathered ahead. */
    size_t prefetch_elements;
    /* Nothing is gathered ahead that would take the gathered elements past this. */
    size_t max_live_elements;
    /* A released group stays if fewer than this many elements come before its next use. */
    size_t max_reuse_elements;

    /* -- Memory: see shardcoll-cuda(7) -- */

    /* Where this rank's parameters, gradients and spans are. */
    shc_memory_kind memory;
    /* For SHC_MEMORY_CUDA, the stream on which the caller works on them. NULL is the default stream
     * of the context that is current at commit. */
    void *stream;
} shc_model_config;

/* clang-format off */
#define SHC_MODEL_CONFIG_INIT                                                                      \
    {                                                                                              \
        sizeof(shc_model_config), 3, 0, SHC_DTYPE_DEFAULT,                                         \
        SHC_AVG, 1, SHC_F32, SHC_DTYPE_DEFAULT, 1, 25000000, SIZE_MAX, 1.0, 0.0, 1.0, 0, 1, 1.0,   \
        100000, SIZE_MAX, NULL, NULL, 0,                                                           \
        50000000, 1000000000, 1000000000,                                                          \
        SHC_MEMORY_HOST, NULL                                                                      \
    }
/* clang-format on */

/* Fills `config` from a DeepSpeed configuration file, with DeepSpeed's defaults for what the file
 * leaves out. shardcoll-config(5) lists the keys. `hidden_size` gives the sizes that are "auto",
 * and may be 0. Fields that have no key keep their values, and after an error all do. */
SHC_API shc_status shc_model_config_read(shc_model_config *config, const char *path,
                                         size_t hidden_size);

/* The same for `bytes` of text. Errors call it `name`, which may be NULL. */
SHC_API shc_status shc_model_config_parse(shc_model_config *config, const char *text, size_t bytes,
                                          const char *name, size_t hidden_size);

/* ---- Declaring ---- */

/* `config` may be NULL. `comm` must last until shc_model_commit() has returned. */
SHC_API shc_status shc_model_create(shc_comm *comm, const shc_model_config *config,
                                    shc_model **model);

/* The group's parameters of one dtype lie in one buffer in declared order. So it persists whole or
 * not at all, and those of one dtype are all frozen or none. */
#define SHC_GROUP_CONTIGUOUS 1u

/* A group is what is used together, such as a layer. Names are copied, and must be unique among
 * groups. `group` may be NULL. */
SHC_API shc_status shc_model_add_group(shc_model *model, const char *name, unsigned flags,
                                       int *group);

/* Names are copied, and must be unique among parameters. A scalar has no dimensions, and an extent
 * may be 0. `parameter` may be NULL. */
SHC_API shc_status shc_model_add_parameter(shc_model *model, int group, const char *name,
                                           shc_dtype dtype, int dimensions, const size_t *shape,
                                           int *parameter);

/* Adds a parameter to `group` that is `original` under another name. Acquiring `group` acquires the
 * original's too, and the gradients of both add up in the original's. `parameter` may be NULL. */
SHC_API shc_status shc_model_add_tied_parameter(shc_model *model, int group, const char *name,
                                                int original, int *parameter);

/* A frozen parameter has no gradient, and is in no flat span. */
SHC_API shc_status shc_model_freeze(shc_model *model, int parameter);

/* Collective over the model's communicator. Checks that all ranks declared the same, and fixes the
 * layout. Every parameter starts as zeros. From here on the model has communicators of its own. */
SHC_API shc_status shc_model_commit(shc_model *model);

/* Collective. Does all of shc_model_destroy() that involves other ranks, and frees nothing: the
 * persistent parameters and the spans stay mapped. It is for callers that cannot tell when those
 * are last used, as in a language with a garbage collector. Only a destroy may follow. */
SHC_API shc_status shc_model_close(shc_model *model);

/* Collective from commit until close. Frees the model even if it has failed, and then returns that
 * error. NULL is allowed. */
SHC_API shc_status shc_model_destroy(shc_model *model);

/* From here on the caller works on another stream, which is made to wait for all that the last has.
 * A model in host memory ignores it. */
SHC_API shc_status shc_model_set_stream(shc_model *model, void *stream);

/* As shc_comm_abort(), for a model that has been committed. */
SHC_API shc_status shc_model_abort(shc_model *model, const char *reason);

/* ---- Asking ---- */

typedef struct shc_model_info {
    size_t size;
    int groups;
    int parameters;
    size_t elements;   /* tied parameters count once */
    double loss_scale; /* for the coming backward passes */
    /* The rest are 0 before commit. */
    int persistent_parameters;
    int buckets;
    int spans;
    size_t persistent_elements;
    size_t shard_bytes;  /* this rank's parameter and gradient shards */
    size_t buffer_bytes; /* its persistent copies, private gathered copies and gradient buffers */
    uint64_t version;    /* updates that have ended */
} shc_model_info;

#define SHC_MODEL_INFO_INIT                                       \
    {                                                             \
        sizeof(shc_model_info), 0, 0, 0, 0.0, 0, 0, 0, 0, 0, 0, 0 \
    }

/* What this rank has done since commit. */
typedef struct shc_model_counters {
    size_t size;
    /* Each acquire of a group that does not persist, and is not held already, is one of these. */
    uint64_t misses;        /* it had to start a gather */
    uint64_t prefetch_hits; /* one had been started ahead */
    uint64_t reuse_hits;    /* the group had stayed since its release */

    uint64_t gathers;        /* of groups, on demand or ahead */
    uint64_t wasted_gathers; /* those that were dropped unused */
    uint64_t shared_gathers; /* those that found the host's copy begun or filled */
    uint64_t gathered_bytes; /* copied by this rank, for groups, slices and persistent ones */
    uint64_t fetched_bytes;  /* from other hosts, by this rank for its whole host */
    uint64_t bucket_turns;   /* buckets that have been reduced */
    uint64_t reduced_bytes;  /* of those buckets, whole */
    uint64_t gather_wait_ns; /* in calls that waited for parameters */
    uint64_t reduce_wait_ns; /* in calls that waited for gradients */
    uint64_t live_elements;  /* gathered or on their way now, besides the persistent ones */
    uint64_t peak_live_elements;
    uint64_t peak_bytes; /* of all the model's memory, with this rank's part of the host's copies */
} shc_model_counters;

#define SHC_MODEL_COUNTERS_INIT                                                 \
    {                                                                           \
        sizeof(shc_model_counters), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 \
    }

SHC_API shc_status shc_model_describe(shc_model *model, shc_model_info *info);
SHC_API shc_status shc_model_describe_parameter(shc_model *model, int parameter,
                                                shc_parameter_info *info);
SHC_API shc_status shc_model_find_parameter(shc_model *model, const char *name, int *parameter);
SHC_API shc_status shc_model_read_counters(shc_model *model, shc_model_counters *counters);

/* ---- Parameters ---- */

/* Makes a group resident until it has been released as often as acquired. This reads the owners'
 * shards, whatever their programs are doing; it waits only for an owner that is still updating. */
SHC_API shc_status shc_model_acquire(shc_model *model, int group);
SHC_API shc_status shc_model_release(shc_model *model, int group);

/* The same, once for the group of each parameter in a list, unless that parameter persists. After
 * an error, no more or fewer are held than before. */
SHC_API shc_status shc_model_acquire_parameters(shc_model *model, const int *parameters,
                                                size_t count);
SHC_API shc_status shc_model_release_parameters(shc_model *model, const int *parameters,
                                                size_t count);

/* Starts gathering a group in the background, whatever the limits, for a later acquire. */
SHC_API shc_status shc_model_prefetch(shc_model *model, int group);

/* Ends a step that has no update, such as one of inference: the next is expected to acquire groups
 * in the same order. */
SHC_API shc_status shc_model_rewind(shc_model *model);

/* The whole parameter, in row-major order. If it is not resident, that is SHC_ERR_STATE. */
SHC_API shc_status shc_model_data(shc_model *model, int parameter, const void **data);

/* The elements of a parameter whose index in one dimension is from `first` to `first + count`. For
 * each index in the dimensions before that one, they are a run of consecutive elements. */
typedef struct shc_parameter_slice {
    int parameter;
    int dimension;
    size_t first;
    size_t count;
    void *destination;
    shc_dtype dtype;             /* of the destination: it must be the parameter's */
    size_t destination_elements; /* how many there is room for */
    size_t stride_elements;      /* from one run's start there to the next; 0 leaves no gaps */
} shc_parameter_slice;

/* Copies slices straight from their owners' shards, without gathering the parameters. If any is
 * refused, nothing is written. */
SHC_API shc_status shc_model_gather_slices(shc_model *model, const shc_parameter_slice *slices,
                                           size_t count);

/* ---- Gradients ---- */

/* Where to write this rank's whole gradient of a parameter, in the parameter's dtype. The contents
 * are undefined, and the caller must write every element. The address holds until the group is
 * submitted. This may wait for earlier buckets, to keep memory bounded. */
SHC_API shc_status shc_model_gradient(shc_model *model, int parameter, void **gradient);

/* Copies a gradient there, or adds it to what is there already, which rounds to the parameter's
 * dtype. Its shape must be the parameter's. SHC_F32, SHC_BF16 and SHC_F16 convert to each other. */
SHC_API shc_status shc_model_add_gradient(shc_model *model, int parameter, const void *gradient,
                                          shc_dtype dtype, int dimensions, const size_t *shape);

/* Hands over the group's gradients; one that was not asked for counts as zero. A bucket is reduced
 * in the background once it is full, or once the caller moves on to another. The fastest order is
 * the reverse of declaration. Whatever is submitted before the next update adds up. */
SHC_API shc_status shc_model_submit_gradients(shc_model *model, int group);

/* Says that this rank's backward pass is over, and does not wait. Other ranks can then get to the
 * end of as many passes, whatever this one's program does next. */
SHC_API shc_status shc_model_end_pass(shc_model *model);

/* Collective. Waits until every rank's submitted gradients are in the gradient shards. */
SHC_API shc_status shc_model_finish_gradients(shc_model *model);

/* For the coming backward passes. All ranks set the same, before they submit any gradient. */
SHC_API shc_status shc_model_set_loss_scale(shc_model *model, double scale);

/* ---- Updating ---- */

/* Collective. Finishes the gradients, unscales and clips them as the config says, drops prefetches,
 * and makes the shards writable. No group may be acquired. */
SHC_API shc_status shc_model_begin_update(shc_model *model);

/* The same on every rank, to the bit. */
typedef struct shc_gradient_info {
    size_t size;
    double norm;           /* of all gradients: unscaled, and before clipping */
    double clip_factor;    /* by which they have been multiplied; at most 1 */
    int has_overflow;      /* one is infinite or NaN, so the optimizer should skip this step */
    int unused_parameters; /* which are not frozen, and for which no rank gave a gradient */
} shc_gradient_info;

#define SHC_GRADIENT_INFO_INIT                    \
    {                                             \
        sizeof(shc_gradient_info), 0.0, 0.0, 0, 0 \
    }

/* Collective, in an update, before the caller changes any gradient. */
SHC_API shc_status shc_model_measure_gradients(shc_model *model, shc_gradient_info *info);

/* A run of elements that this rank owns. Its addresses never change, but may be used only in an
 * update. */
typedef struct shc_span {
    size_t size;
    void *data;
    void *gradient; /* NULL if it is frozen */
    shc_dtype dtype;
    shc_dtype gradient_dtype;
    size_t first; /* the index of data[0] within the whole parameter or flat buffer */
    size_t elements;
    int has_gradient;  /* some rank gave one, for any of the span; if not, it is zeros */
    int flat_index;    /* the flat span that it lies in, or -1 if it is frozen */
    size_t flat_first; /* the index of data[0] within that */
} shc_span;

#define SHC_SPAN_INIT                                                                     \
    {                                                                                     \
        sizeof(shc_span), NULL, NULL, SHC_DTYPE_DEFAULT, SHC_DTYPE_DEFAULT, 0, 0, 0, 0, 0 \
    }

/* The flat spans, for an elementwise optimizer; shc_model_info says how many. They include the
 * padding between parameters, which has a zero gradient and is zeroed again after the update. */
SHC_API shc_status shc_model_span(shc_model *model, int index, shc_span *span);

/* The part of one parameter that this rank owns, which may be empty. That of a tied one always is.
 */
SHC_API shc_status shc_model_parameter_span(shc_model *model, int parameter, shc_span *span);

/* Collective, in an update. Sets `elements` of a parameter, from element `first` on, to the root's
 * `data`, which other ranks ignore. SHC_F32, SHC_BF16 and SHC_F16 convert to each other. */
SHC_API shc_status shc_model_scatter(shc_model *model, int parameter, const void *data,
                                     shc_dtype dtype, size_t first, size_t elements, int root);

/* Collective, in an update. Finds the first of `values`, in host memory, that is not the same on
 * all ranks, or gives `count`. It is for what a framework must do alike everywhere, such as which
 * parameters it steps. Another `label`, or no such call, is a mismatch. If `count` is 0, `values`
 * may be NULL. */
SHC_API shc_status shc_model_compare(shc_model *model, const char *label, const int64_t *values,
                                     size_t count, size_t *first_difference);

/* Collective. Publishes the shards as the next version, refreshes the persistent parameters, and
 * starts the gradients from zero. */
SHC_API shc_status shc_model_end_update(shc_model *model);

/* ---- Checkpoints: see shardcoll-checkpoint(5) ---- */

/* One value of the caller's optimizer for each element, such as Adam's first moment. */
typedef struct shc_optimizer_state {
    const char *name;
    shc_dtype dtype;
    void *const *spans; /* for each flat span, an array of as many elements */
} shc_optimizer_state;

/* A whole tensor that is no parameter, such as a running mean. Rank 0's is saved, and every rank
 * loads it. */
typedef struct shc_extra_tensor {
    const char *name;
    shc_dtype dtype;
    int dimensions;
    size_t shape[SHC_MAX_DIMENSIONS];
    void *data;
} shc_extra_tensor;

/* What goes with the parameters. */
typedef struct shc_checkpoint {
    size_t size;
    const shc_optimizer_state *states;
    size_t state_count;
    uint64_t step; /* the caller's own count, which a load sets */
    const shc_extra_tensor *extras;
    size_t extra_count;
} shc_checkpoint;

#define SHC_CHECKPOINT_INIT                         \
    {                                               \
        sizeof(shc_checkpoint), NULL, 0, 0, NULL, 0 \
    }

/* Collective, in an update. Writes one safetensors file of whole tensors, each rank its own part,
 * so all must see the same `path`. What was there stays whole until the new file is. `checkpoint`
 * may be NULL. */
SHC_API shc_status shc_model_save(shc_model *model, const char *path,
                                  const shc_checkpoint *checkpoint);

/* Collective, in an update. Each rank reads only its own shards, from a safetensors file, or from
 * the index or the folder of a set of them. `checkpoint` may be NULL. */
SHC_API shc_status shc_model_load(shc_model *model, const char *path, shc_checkpoint *checkpoint);

/* Not collective. Sets *bytes to the size of the tensor called `name`, and copies it as it is
 * stored if `data` has room for all of it. It is for what must be known before a load. */
SHC_API shc_status shc_checkpoint_read(const char *path, const char *name, void *data,
                                       size_t capacity_bytes, size_t *bytes);

#ifdef __cplusplus
}
#endif

#endif
