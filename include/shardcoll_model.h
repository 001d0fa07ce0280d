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
 * something or finished. So if ranks may submit different groups, call
 * shc_model_finish_gradients() before any other collective that follows the backward pass.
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

typedef struct shc_model_config {
    size_t size;
    /* A bucket takes whole groups, last declared first, until the next would take it past this. */
    size_t bucket_bytes;
    /* A parameter of at most this many elements is persistent: always resident, at one address. */
    size_t parameter_persistence_elements;
    /* A limit on all persistent elements. In declared order, a parameter that would pass it is
     * skipped, and later ones still count. */
    size_t model_persistence_elements;
    /* How gradients are combined across ranks: SHC_AVG or SHC_SUM. */
    shc_op gradient_op;
    /* SHC_F32 keeps the gradient shards of 16-bit parameters in fp32. By default a gradient shard
     * has its parameter's dtype. */
    shc_dtype gradient_dtype;
} shc_model_config;

#define SHC_MODEL_CONFIG_INIT                                                            \
    {                                                                                    \
        sizeof(shc_model_config), 25000000, 100000, SIZE_MAX, SHC_AVG, SHC_DTYPE_DEFAULT \
    }

/* ---- Declaring ---- */

/* `config` may be NULL. `comm` must last until shc_model_commit() has returned. */
SHC_API shc_status shc_model_create(shc_comm *comm, const shc_model_config *config,
                                    shc_model **model);

/* The group's parameters of one dtype lie in one buffer in declared order, so it persists whole
 * or not at all. */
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

/* Collective over the model's communicator. Checks that all ranks declared the same, and fixes the
 * layout. Every parameter starts as zeros. From here on the model has a communicator of its own. */
SHC_API shc_status shc_model_commit(shc_model *model);

/* Collective once committed. Frees the model even if it has failed, and then returns that error.
 * NULL is allowed. */
SHC_API shc_status shc_model_destroy(shc_model *model);

/* As shc_comm_abort(), for the communicator of a model that has been committed. */
SHC_API shc_status shc_model_abort(shc_model *model, const char *reason);

/* ---- Asking ---- */

typedef enum shc_residence {
    SHC_SHARDED = 0,   /* only this rank's shard is here */
    SHC_GATHERING = 1, /* prefetched, and not yet acquired */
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
} shc_parameter_info;

#define SHC_PARAMETER_INFO_INIT                                                        \
    {                                                                                  \
        sizeof(shc_parameter_info), NULL, 0, SHC_DTYPE_DEFAULT, 0, SHC_SHARDED, {0}, 0 \
    }

typedef struct shc_model_info {
    size_t size;
    int groups;
    int parameters;
    int persistent_parameters; /* this and all below are 0 before commit, except `elements` */
    int buckets;
    int spans;
    size_t elements;
    size_t persistent_elements;
    size_t shard_bytes;     /* this rank's parameter and gradient shards */
    size_t buffer_bytes;    /* its persistent copies, gathered copies and gradient buffers */
    uint64_t version;       /* updates that have ended */
    uint64_t bucket_turns;  /* buckets that have been reduced */
    uint64_t fetched_bytes; /* from other hosts, by this rank for its whole host */
} shc_model_info;

#define SHC_MODEL_INFO_INIT                                        \
    {                                                              \
        sizeof(shc_model_info), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 \
    }

SHC_API shc_status shc_model_describe(shc_model *model, shc_model_info *info);
SHC_API shc_status shc_model_describe_parameter(shc_model *model, int parameter,
                                                shc_parameter_info *info);
SHC_API shc_status shc_model_find_parameter(shc_model *model, const char *name, int *parameter);

/* ---- Parameters ---- */

/* Starts gathering a group in the background, for a later shc_model_acquire(). */
SHC_API shc_status shc_model_prefetch(shc_model *model, int group);

/* Makes a group resident until it has been released as often as acquired. This reads the owners'
 * shards, whatever their programs are doing; it waits only for an owner that is still updating. */
SHC_API shc_status shc_model_acquire(shc_model *model, int group);
SHC_API shc_status shc_model_release(shc_model *model, int group);

/* The whole parameter, in row-major order. If it is not resident, that is SHC_ERR_STATE. */
SHC_API shc_status shc_model_data(shc_model *model, int parameter, const void **data);

/* ---- Gradients ---- */

/* Where to write this rank's whole gradient of a floating-point parameter, in the parameter's
 * dtype. The contents are undefined, and the caller must write every element. The address holds
 * until the group is submitted. This may wait for earlier buckets, to keep memory bounded. */
SHC_API shc_status shc_model_gradient(shc_model *model, int parameter, void **gradient);

/* Hands over the group's gradients; one that was not asked for counts as zero. A bucket is reduced
 * in the background once it is full, or once the caller moves on to another. The fastest order is
 * the reverse of declaration. Whatever is submitted before the next update adds up. */
SHC_API shc_status shc_model_submit_gradients(shc_model *model, int group);

/* Collective. Waits until every rank's submitted gradients are in the gradient shards. */
SHC_API shc_status shc_model_finish_gradients(shc_model *model);

/* ---- Updating ---- */

/* A run of elements that this rank owns. It is valid until the update ends. */
typedef struct shc_span {
    size_t size;
    void *data;
    void *gradient; /* NULL for integers */
    shc_dtype dtype;
    shc_dtype gradient_dtype;
    size_t first; /* the index of data[0] within the whole parameter or flat buffer */
    size_t elements;
} shc_span;

#define SHC_SPAN_INIT                                                            \
    {                                                                            \
        sizeof(shc_span), NULL, NULL, SHC_DTYPE_DEFAULT, SHC_DTYPE_DEFAULT, 0, 0 \
    }

/* Collective. Finishes the gradients, drops prefetches, and makes the shards writable. No group
 * may be acquired. */
SHC_API shc_status shc_model_begin_update(shc_model *model);

/* The flat spans, for an elementwise optimizer; shc_model_info says how many. They include the
 * padding between parameters, which has a zero gradient and is zeroed again after the update. */
SHC_API shc_status shc_model_span(shc_model *model, int index, shc_span *span);

/* The part of one parameter that this rank owns, which may be empty. */
SHC_API shc_status shc_model_parameter_span(shc_model *model, int parameter, shc_span *span);

/* Collective. Publishes the shards as the next version, refreshes the persistent parameters, and
 * starts the gradients from zero. */
SHC_API shc_status shc_model_end_update(shc_model *model);

#ifdef __cplusplus
}
#endif

#endif
