/* The set of live streams, events and modules, so that a stale handle is refused and not followed.
 */
#include "cuda/sim/state.h"

#define BUCKETS 1021

static sim_object *buckets[BUCKETS];

/* The link that points to it, or the NULL at the end of its bucket. */
static sim_object **find_link(const void *handle)
{
    sim_object **link = &buckets[(uintptr_t)handle % BUCKETS];
    while (*link != NULL && *link != handle) {
        link = &(*link)->next;
    }
    return link;
}

void sim_add_object(sim_object *object, sim_counter kind, void (*destroy)(sim_object *))
{
    *object = (sim_object){.kind = kind, .context = sim_current(), .destroy = destroy};
    *find_link(object) = object;
    sim_add(sim_self(), kind, 1);
}

void sim_destroy_object(sim_object *object)
{
    *find_link(object) = object->next;
    sim_add(sim_self(), object->kind, -1);
    object->destroy(object);
}

void sim_destroy_objects(CUcontext context)
{
    for (int i = 0; i < BUCKETS; i++) {
        for (sim_object *object = buckets[i], *next; object != NULL; object = next) {
            next = object->next;
            if (object->context == context) {
                sim_destroy_object(object);
            }
        }
    }
}

CUresult sim_check_object(const void *handle, sim_counter kind)
{
    const sim_object *object = *find_link(handle);
    SIM_REQUIRE(object != NULL && object->kind == kind, INVALID_HANDLE,
                "the handle was destroyed, or never made");
    return CUDA_SUCCESS;
}

CUresult sim_check_own_object(const void *handle, sim_counter kind)
{
    SIM_TRY(sim_check_object(handle, kind));
    SIM_REQUIRE(((const sim_object *)handle)->context == sim_current(), INVALID_HANDLE,
                "the handle is not of the current context");
    return CUDA_SUCCESS;
}
