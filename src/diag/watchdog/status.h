/* Surveys a running job from outside it. */
#ifndef SHC_DIAG_STATUS_H
#define SHC_DIAG_STATUS_H

#include "diag/survey.h"

/* Asks the watchdog behind `door`, on this host, for the job's ranks, and then asks them all, with
 * their call sites resolved. Only `with_stacks` sends a signal, and only to threads that compute.
 * The survey is sorted. It takes a few seconds at most. */
SHC_PRIVATE shc_status shc_status_survey(const shc_identity *identity, const shc_door *door,
                                         bool with_stacks, shc_survey *survey);

#endif
