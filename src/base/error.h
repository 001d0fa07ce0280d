/* Error text and warnings. An error is described where it is first seen, and its status is passed
 * up unchanged. */
#ifndef SHC_BASE_ERROR_H
#define SHC_BASE_ERROR_H

#include "base/util.h"

#define SHC_ERROR_BYTES 1536
#define SHC_LAST_STATUS SHC_ERR_ABORTED
#define SHC_PRINTF(text, first) __attribute__((format(printf, text, first)))

/* Sets this thread's error text. The arguments may include shc_last_error(). */
SHC_PRIVATE void shc_set_error(const char *format, ...) SHC_PRINTF(1, 2);

/* Sets the error text and evaluates to `status`. As a macro, it lets analysers see the status. */
#define shc_fail(status, ...) (shc_set_error(__VA_ARGS__), (status))

/* Returns from the calling function if `call` fails. Only for functions with nothing to undo. */
#define SHC_TRY(call)               \
    do {                            \
        shc_status tried_ = (call); \
        if (tried_ != SHC_OK) {     \
            return tried_;          \
        }                           \
    } while (0)

/* Refuses a NULL argument by its name. */
#define SHC_REQUIRE(argument)                                                         \
    do {                                                                              \
        if ((argument) == NULL) {                                                     \
            return shc_fail(SHC_ERR_ARGUMENT, "%s: " #argument " is NULL", __func__); \
        }                                                                             \
    } while (0)

/* Such a failure is every rank's alike. Any other is one rank's own trouble. */
static inline bool shc_is_fault_of_job(shc_status status)
{
    return status == SHC_ERR_MISMATCH || status == SHC_ERR_DEADLOCK || status == SHC_ERR_TIMEOUT ||
           status == SHC_ERR_PEER;
}

/* Fails with what another rank's failure means to this one. */
static inline shc_status shc_fail_after(int rank, const char *host_name, shc_status status,
                                        const char *error)
{
    return shc_is_fault_of_job(status)
               ? shc_fail(status, "%s", error)
               : shc_fail(SHC_ERR_PEER, "rank %d (%s) failed: %s", rank, host_name, error);
}

/* Writes to stderr without stdio, whose lock a stuck thread may hold. It gives up after a second if
 * nobody reads. */
void shc_write_stderr(const char *text);

/* Writes one line to stderr. */
SHC_PRIVATE void shc_warn(const char *format, ...) SHC_PRINTF(1, 2);

/* False in a process that a launcher such as mpirun or torchrun started as any rank but 0. It is
 * for what every rank would say alike, and needs no communicator. */
SHC_PRIVATE bool shc_speaks_for_job(void);

/* Replaces control characters, marks that reorder text, and bytes that are not UTF-8 with '?', so
 * that a user's text cannot break a line or drive a terminal. Errors and warnings get this by
 * themselves. */
SHC_PRIVATE void shc_make_printable(char *text);

bool shc_is_utf8(const char *text);

#endif
