/* Scenarios in which a rank's CUDA stream does not come to its call, on the simulated GPU. */
#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "diag/jobs/job.h"
#include "shardcoll_model.h"

#define CUDA(call) ((call) == CUDA_SUCCESS ? (void)0 : give_up("%s has failed", #call))

enum {
    ELEMENTS = 4096
};

static CUstream stream;
static CUdeviceptr numbers;
static _Atomic uint32_t *gate; /* counts the holds that have been released */
static uint32_t holds;
static pthread_t releaser;

static void attach(void)
{
    CUcontext context;
    if (stream != NULL) {
        return;
    }
    CUDA(cuInit(0));
    CUDA(cuDevicePrimaryCtxRetain(&context, 0));
    CUDA(cuCtxSetCurrent(context));
    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CUDA(cuMemAlloc(&numbers, ELEMENTS * sizeof(int32_t)));
    CUDA(cuMemHostAlloc((void **)&gate, sizeof *gate, CU_MEMHOSTALLOC_DEVICEMAP));
    *gate = 0;
}

static void *release(void *meanwhile)
{
    (*(void (**)(void))meanwhile)();
    ++*gate;
    return NULL;
}

/* The stream stands still until `meanwhile` has returned, on another thread. */
static void hold_stream(void (*meanwhile)(void))
{
    static void (*task)(void);
    task = meanwhile;
    CUDA(cuStreamWaitValue32(stream, (CUdeviceptr)(uintptr_t)gate, ++holds,
                             CU_STREAM_WAIT_VALUE_GEQ));
    if (pthread_create(&releaser, NULL, release, &task) != 0) {
        give_up("cannot start a thread");
    }
    pthread_detach(releaser);
}

static shc_status sum_on_gpu(shc_comm *comm)
{
    static int32_t sums[ELEMENTS];
    void *data = (void *)(uintptr_t)numbers; // NOLINT(performance-no-int-to-ptr)
    shc_options options = {.size = sizeof options, .stream = stream};
    CUDA(cuMemsetD8Async(numbers, 1, sizeof sums, stream));
    TRY(shc_all_reduce(data, data, ELEMENTS, SHC_I32, SHC_SUM, comm, &options));
    CUDA(cuMemcpyDtoHAsync(sums, numbers, sizeof sums, stream));
    CUDA(cuStreamSynchronize(stream));
    if (sums[ELEMENTS - 1] != 0x01010101 * self.ranks) {
        give_up("the sum is %#x", (unsigned)sums[ELEMENTS - 1]);
    }
    return SHC_OK;
}

/* The first call, in which the GPUs meet, is over. */
static shc_comm *open_warm_world(void)
{
    attach();
    shc_comm *world = open_world();
    if (sum_on_gpu(world) != SHC_OK) {
        give_up("the first call has failed: %s", shc_last_error());
    }
    start_together();
    return world;
}

static shc_status sum_with_hold(bool is_held, void (*meanwhile)(void))
{
    shc_comm *world = open_warm_world();
    if (is_held) {
        hold_stream(meanwhile);
    }
    return sum_on_gpu(world);
}

static void ask_for_status(void)
{
    await_report();
    run_command(getenv("STATUS_COMMAND"));
}

static shc_status a_stream_is_held(void)
{
    setenv("STATUS_FOLDER", self.folder, 1);
    return sum_with_hold(is_chosen(), ask_for_status);
}

static shc_status every_stream_is_held(void)
{
    return sum_with_hold(true, await_report);
}

static void await_returns(void)
{
    await(RETURNED, self.ranks);
}

static shc_status a_stream_is_held_until_the_timeout(void)
{
    return sum_with_hold(is_chosen(), await_returns);
}

/* ---- In a model ---- */

static shc_status read_group(shc_model *model)
{
    TRY(shc_model_acquire(model, 0));
    return shc_model_release(model, 0);
}

static shc_status step(shc_model *model, bool holds_update)
{
    TRY(shc_model_begin_update(model));
    start_together();
    if (holds_update && is_chosen()) {
        hold_stream(await_report);
    }
    TRY(shc_model_end_update(model));
    if (!holds_update && is_chosen()) {
        hold_stream(await_report);
    }
    TRY(read_group(model));
    TRY(shc_model_begin_update(model));
    return shc_model_end_update(model);
}

static shc_status hold_in_model(bool holds_update)
{
    attach();
    shc_model_config config = SHC_MODEL_CONFIG_INIT;
    config.memory = SHC_MEMORY_CUDA;
    config.stream = stream;
    config.parameter_persistence_elements = 0;
    config.prefetch_elements = 0;
    shc_model *model;
    int group;
    int parameter;
    TRY(shc_model_create(open_world(), &config, &model));
    TRY(shc_model_add_group(model, "layer", 0, &group));
    TRY(shc_model_add_parameter(model, group, "weight", SHC_F32, 1, &(size_t){ELEMENTS},
                                &parameter));
    TRY(shc_model_commit(model));
    TRY(step(model, holds_update));
    return shc_model_destroy(model);
}

static shc_status a_stream_is_held_before_a_gather(void)
{
    return hold_in_model(false);
}

static shc_status a_stream_is_held_in_an_update(void)
{
    return hold_in_model(true);
}

const scenario stream_scenarios[] = {
    {SCENARIO(a_stream_is_held), .settings = SETTINGS(WARN_SOON)},
    {SCENARIO(every_stream_is_held), .settings = SETTINGS(WARN_SOON)},
    {SCENARIO(a_stream_is_held_until_the_timeout),
     .settings = SETTINGS("SHC_WARN_AFTER=0", "SHC_TIMEOUT=2")},
    {SCENARIO(a_stream_is_held_before_a_gather), .settings = SETTINGS(WARN_SOON)},
    {SCENARIO(a_stream_is_held_in_an_update), .settings = SETTINGS(WARN_SOON)},
    {0},
};
