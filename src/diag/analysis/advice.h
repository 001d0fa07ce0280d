/* How a report ends. */
#ifndef SHC_DIAG_ADVICE_H
#define SHC_DIAG_ADVICE_H

#include "diag/analysis/words.h"

/* Each adds whole sentences, or nothing. */
void shc_say_what_is_missing(shc_line *line, const shc_survey *survey, const shc_finding *finding);
void shc_say_what_to_do(shc_line *line, const shc_survey *survey, const shc_finding *finding);

#endif
