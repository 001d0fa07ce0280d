/* The transfers of device memory that are on their way. */
#include "transport/stand_ins.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cuda/sim/sim.h"
#include "support/gpu.h"
#include "support/ranks.h"

struct stand_ins stand_ins;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static flight *flights;
static flight *lost; /* whose copies may still be in use */

void expect_context_of(const void *device, const char *function)
{
    CUcontext current = NULL;
    CUcontext owner = NULL;
    cuCtxGetCurrent(&current);
    cuPointerGetAttributes(1, &(CUpointer_attribute){CU_POINTER_ATTRIBUTE_CONTEXT},
                           &(void *){&owner}, (CUdeviceptr)(uintptr_t)device);
    expect(owner != NULL, "in %s, the network's device memory has been freed", function);
    expect(current == owner, "%s is called without the context of its device memory", function);
}

void flights_check(const char *function)
{
    pthread_mutex_lock(&lock);
    if (flights != NULL) {
        expect_context_of(flights->device, function);
        stand_ins.foreign_calls += syscall(SYS_gettid) != getpid();
    }
    pthread_mutex_unlock(&lock);
}

flight *flight_begin(const void *data, uint64_t bytes, bool receives)
{
    flights_check("the start of a transfer");
    if (data == NULL || !gpu_owns(data)) {
        return NULL;
    }
    expect(!stand_ins.denies, "a network that has said no is given device memory");
    expect_context_of(data, "the start of a transfer");
    flight *made = rank_allocate(sizeof *made + bytes);
    *made = (flight){.device = (void *)data, .receives = receives};
    if (!receives) {
        gpu_copy_as_network(made->copy, data, bytes);
        stand_ins.device_bytes += (int64_t)bytes;
    }
    pthread_mutex_lock(&lock);
    made->next = flights;
    flights = made;
    pthread_mutex_unlock(&lock);
    return made;
}

flight *flight_of(const void *request)
{
    pthread_mutex_lock(&lock);
    flight *found = flights;
    while (found != NULL && found->request != request) {
        found = found->next;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static void withdraw(const flight *which)
{
    pthread_mutex_lock(&lock);
    flight **link = &flights;
    while (*link != which) {
        link = &(*link)->next;
    }
    *link = which->next;
    pthread_mutex_unlock(&lock);
}

void flight_end(flight *which, uint64_t arrived_bytes)
{
    expect_context_of(which->device, "the end of a transfer");
    if (which->receives && arrived_bytes > 0) {
        gpu_copy_as_network(which->device, which->copy, arrived_bytes);
    }
    withdraw(which);
    free(which);
}

void flight_lose(flight *which)
{
    withdraw(which);
    pthread_mutex_lock(&lock);
    which->next = lost;
    lost = which;
    pthread_mutex_unlock(&lock);
}
