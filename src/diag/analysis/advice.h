/* How a report ends. */
#ifndef SHC_DIAG_ADVICE_H
#define SHC_DIAG_ADVICE_H

#include "diag/analysis/words.h"

/* Each adds whole sentences, or nothing. */
void shc_say_what_is_missing(shc_line *line, const shc_survey *survey, const shc_finding *finding);
void shc_say_what_to_do(shc_line *line, const shc_survey *survey, const shc_finding *finding);

/* The latest pulse of any rank on its host: the survey's time, by that host's clock. */
uint64_t shc_host_now_unix_ns(const shc_survey *survey, const shc_state *state);

/* How long before that one of the rank's times was. */
uint64_t shc_ns_since(const shc_survey *survey, const shc_state *state, uint64_t ticks);

#endif
