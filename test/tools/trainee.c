/* trainee MODEL CONFIG HIDDEN_SIZE HOST_COPY_BYTES: really runs the steps that `shardcoll plan`
 * foresees, through the public interface, and writes every shard and every gradient. It prints, for
 * each rank, the counters of the last step and what Linux says about its memory and its network. */
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/error.h"
#include "bench/host.h"
#include "job.h"
#include "output.h"
#include "parameters.h"
#include "shardcoll_model.h"

enum {
    STEPS = 2 /* the first has no order to follow */
};

typedef struct trainee {
    mpi_job job;
    parameter_list list;
    shc_model_config config;
    shc_model *model;
} trainee;

typedef struct reading {
    shc_model_counters counters;
    double pss_bytes;
    double sent_bytes; /* by its host */
} reading;

typedef struct readings {
    reading bare; /* before there is a model */
    reading before;
    reading after;
} readings;

static shc_status declare(trainee *t)
{
    const parameter_list *list = &t->list;
    SHC_TRY(shc_model_create(t->job.comm, &t->config, &t->model));
    for (int group = 0; group < list->group_count; group++) {
        SHC_TRY(shc_model_add_group(t->model, list->groups[group].name, 0, NULL));
    }
    for (const parameter_entry *e = list->entries; e < list->entries + list->count; e++) {
        SHC_TRY(shc_model_add_parameter(t->model, e->group, e->name, SHC_DTYPE_DEFAULT,
                                        e->dimensions, e->shape, NULL));
    }
    return shc_model_commit(t->model);
}

static shc_status run_pass(const trainee *t)
{
    const parameter_list *list = &t->list;
    for (int group = 0; group < list->group_count; group++) {
        SHC_TRY(shc_model_acquire(t->model, group));
        SHC_TRY(shc_model_release(t->model, group));
    }
    for (int group = list->group_count - 1; group >= 0; group--) {
        SHC_TRY(shc_model_acquire(t->model, group));
        for (int p = list->groups[group].first; p < list->groups[group].end; p++) {
            void *gradient;
            SHC_TRY(shc_model_gradient(t->model, p, &gradient));
            memset(gradient, 0x30, list->entries[p].elements * shc_dtype_bytes(t->config.dtype));
        }
        SHC_TRY(shc_model_submit_gradients(t->model, group));
        SHC_TRY(shc_model_release(t->model, group));
    }
    return SHC_OK;
}

/* All ranks stand still, so that each shared page is counted once and no traffic is under way. */
static shc_status take_reading(const trainee *t, reading *result)
{
    MPI_Barrier(MPI_COMM_WORLD);
    *result = (reading){SHC_MODEL_COUNTERS_INIT, host_proportional_bytes(),
                        host_sent_bytes(HOST_INTERFACES)};
    SHC_TRY(t->model != NULL ? shc_model_read_counters(t->model, &result->counters) : SHC_OK);
    MPI_Barrier(MPI_COMM_WORLD);
    return SHC_OK;
}

static shc_status update(const trainee *t, readings *all)
{
    SHC_TRY(shc_model_begin_update(t->model));
    for (int p = 0; p < t->list.count; p++) {
        shc_span span = SHC_SPAN_INIT;
        SHC_TRY(shc_model_parameter_span(t->model, p, &span));
        if (span.elements > 0) {
            memset(span.data, 0x30, span.elements * shc_dtype_bytes(span.dtype));
        }
    }
    all->before = all->after;
    SHC_TRY(take_reading(t, &all->after));
    return shc_model_end_update(t->model);
}

static shc_status train(trainee *t, readings *all)
{
    SHC_TRY(take_reading(t, &all->bare));
    SHC_TRY(declare(t));
    SHC_TRY(update(t, all));
    for (int step = 0; step < STEPS; step++) {
        for (int pass = 0; pass < t->config.accumulation_steps; pass++) {
            SHC_TRY(run_pass(t));
        }
        SHC_TRY(update(t, all));
    }
    return SHC_OK;
}

#define PUT_GROWTH(field) \
    put_integer(row, #field, (int64_t)(r->after.counters.field - r->before.counters.field))

static void put_rank(json_object *row, const readings *r)
{
    PUT_GROWTH(gathers);
    PUT_GROWTH(misses);
    PUT_GROWTH(prefetch_hits);
    PUT_GROWTH(reuse_hits);
    PUT_GROWTH(bucket_turns);
    PUT_GROWTH(gathered_bytes);
    PUT_GROWTH(reduced_bytes);
    put_integer(row, "peak_live_elements", (int64_t)r->after.counters.peak_live_elements);
    put_integer(row, "peak_bytes", (int64_t)r->after.counters.peak_bytes);
    put_real(row, "bare_pss_bytes", r->bare.pss_bytes);
    put_real(row, "pss_bytes", r->after.pss_bytes);
    put_real(row, "host_sent_bytes", r->after.sent_bytes - r->before.sent_bytes);
}

static shc_status report(const trainee *t, const readings *own)
{
    shc_model_info info = SHC_MODEL_INFO_INIT;
    SHC_TRY(shc_model_describe(t->model, &info));
    if (t->job.rank != 0) {
        MPI_Send(own, sizeof *own, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        return SHC_OK;
    }
    json_object *document = document_create();
    put_integer(document, "persistent_tensors", info.persistent_parameters);
    put_integer(document, "persistent_elements", (int64_t)info.persistent_elements);
    put_integer(document, "buckets", info.buckets);
    json_object *rows = put_array(document, "ranks");
    put_rank(put_object(rows, NULL), own);
    for (int rank = 1; rank < t->job.ranks; rank++) {
        readings other;
        MPI_Recv(&other, sizeof other, MPI_BYTE, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        put_rank(put_object(rows, NULL), &other);
    }
    document_print(document);
    return SHC_OK;
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        return EXIT_FAILURE;
    }
    trainee t = {.config = SHC_MODEL_CONFIG_INIT};
    t.config.dtype = SHC_BF16;
    t.config.host_copy_bytes = strtoull(argv[4], NULL, 10);
    job_start(&t.job, MPI_THREAD_MULTIPLE);
    job_require(&t.job, parameters_load(argv[1], &t.list));
    job_require(&t.job, shc_model_config_read(&t.config, argv[2], strtoull(argv[3], NULL, 10)));
    readings own = {0};
    job_require(&t.job, train(&t, &own));
    job_require(&t.job, report(&t, &own));
    job_require(&t.job, shc_model_destroy(t.model));
    parameters_free(&t.list);
    job_finish(&t.job);
    return EXIT_SUCCESS;
}
