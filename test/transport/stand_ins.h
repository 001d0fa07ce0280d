/* Makes this machine's UCX and MPI take the simulated GPU's memory, by copying it as a NIC would. A
 * stand-in ends the job if it is called without the context while such a transfer is on its way, or
 * is told the wrong memory type. It says nothing of how the real ones behave. */
#ifndef SHC_TEST_STAND_INS_H
#define SHC_TEST_STAND_INS_H

#include <stdbool.h>
#include <stdint.h>

extern struct stand_ins {
    /* Set between communicators. */
    bool denies; /* it answers the query with no */
    bool refuses_registration;

    _Atomic int64_t device_bytes;  /* sent */
    _Atomic int64_t foreign_calls; /* by other threads than the main one, during such transfers */
    _Atomic int64_t registrations; /* that UCX was asked for */
    _Atomic int64_t registered;    /* now */
    _Atomic int64_t unregistered_use; /* UCX's transfers that came without a handle */
} stand_ins;

/* ---- Between the stand-ins' files ---- */

/* A transfer of device memory, which travels in `copy`. */
typedef struct flight {
    struct flight *next;
    void *request;
    void *device;
    bool receives;
    void (*callback)(void);
    void *user_data;
    char copy[];
} flight;

/* Returns NULL for host memory. */
flight *flight_begin(const void *data, uint64_t bytes, bool receives);

/* NULL if that request has none. */
flight *flight_of(const void *request);

/* Delivers what has arrived, and frees it. */
void flight_end(flight *which, uint64_t arrived_bytes);

/* The library has let go of a request that has not ended. */
void flight_lose(flight *which);

/* Checks the thread's context: against that of all flights, or of that device memory. */
void flights_check(const char *function);
void expect_context_of(const void *device, const char *function);

#endif
