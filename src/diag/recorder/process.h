/* What has become of the process that wrote a record. */
#ifndef SHC_DIAG_PROCESS_H
#define SHC_DIAG_PROCESS_H

#include "diag/survey.h"

/* Fills in `processes`, `process_start` and `pid`. */
void shc_process_identify(shc_identity *identity);

/* SHC_PROCESS_UNKNOWN unless it is in the caller's process namespace. */
shc_process_state shc_process_find(const shc_identity *identity);

#endif
