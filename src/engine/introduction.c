/* Puts on a rank's card who it is and what its settings are, and compares the cards. */
#include "engine/introduction.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/sized.h"
#include "engine/connect.h"

static shc_status configure(shc_opener *o, const shc_config *given)
{
    shc_comm *comm = o->comm;
    shc_settings *settings = &comm->settings;
    shc_config config = SHC_CONFIG_INIT;
    shc_status loaded = SHC_OK;
    if (o->parent != NULL) {
        *settings = o->parent->settings;
    } else {
        loaded = shc_settings_load(settings);
    }
    SHC_TRY(shc_sized_read(&config, sizeof config, given, "config"));
    SHC_TRY(shc_settings_apply(settings, config.settings));
    SHC_TRY(loaded);
    SHC_TRY(shc_plan_check_settings(settings));
    if (config.name != NULL) {
        shc_copy_text(comm->name, sizeof comm->name, config.name);
    }
    const shc_kernel *kernel;
    SHC_TRY(shc_kernel_choose(settings->kernel, &kernel));
    comm->device = shc_host_device(kernel);
    return SHC_OK;
}

shc_status shc_introduce(shc_opener *o, const shc_config *config)
{
    shc_comm *comm = o->comm;
    shc_card *own = &o->own;
    own->protocol = SHC_PROTOCOL;
    own->rank = comm->rank;
    own->job_id = o->peers.job_id;
    own->job_rank = o->peers.job_rank;
    own->domain = shc_own_domain();
    if (sched_getaffinity(0, sizeof own->cpus, &own->cpus) != 0) {
        memset(&own->cpus, 0xff, sizeof own->cpus); /* there are more than a set can hold */
    }
    gethostname(own->location.host_name, sizeof own->location.host_name - 1);
    SHC_TRY(configure(o, config));
    if (comm->settings.host[0] != '\0') {
        shc_copy_text(own->location.host_name, sizeof own->location.host_name, comm->settings.host);
    }
    for (int i = 0; i < SHC_SETTING_COUNT; i++) {
        if (shc_settings_table()[i].must_match) {
            shc_setting_format(&shc_settings_table()[i], &comm->settings, own->settings[i],
                               SHC_SETTING_TEXT_BYTES);
        }
    }
    if (comm->engine == NULL) {
        SHC_TRY(shc_engine_acquire(o->peers.job_id, o->peers.job_rank, &comm->engine));
    }
    if (!shc_gpu_find_current(own->gpu)) {
        own->gpu[0] = '\0';
    }
    own->bell = comm->engine->bell_segment->key;
    own->recorded_job = shc_engine_recorded_job(comm->engine);
    SHC_TRY(shc_random(&own->random, sizeof own->random));
    return shc_connect_introduce(o);
}

shc_status shc_introductions_compare(const shc_opener *o)
{
    const shc_card *first = &o->cards[0];
    for (int rank = 1; rank < o->comm->ranks; rank++) {
        const shc_card *other = &o->cards[rank];
        if (other->job_id != first->job_id) {
            return shc_fail(SHC_ERR_MISMATCH,
                            "mismatch: peers->job_id is %" PRIu64 " on rank 0, but %" PRIu64
                            " on rank %d",
                            first->job_id, other->job_id, rank);
        }
        for (int i = 0; i < SHC_SETTING_COUNT; i++) {
            if (strcmp(first->settings[i], other->settings[i]) != 0) {
                return shc_fail(SHC_ERR_MISMATCH,
                                "mismatch: %s is %s on rank 0 (%s), but %s on rank %d (%s). It "
                                "must be the same on all ranks; mpirun passes it on with -x.",
                                shc_settings_table()[i].name, first->settings[i],
                                first->location.host_name, other->settings[i], rank,
                                other->location.host_name);
            }
        }
    }
    return SHC_OK;
}
