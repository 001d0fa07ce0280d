/* What both parsers, of records and of messages, demand of a state. */
#ifndef SHC_DIAG_CHECK_H
#define SHC_DIAG_CHECK_H

#include "diag/survey.h"

/* Makes the promises of survey.h true. Texts are repaired; a bad number is an error. */
shc_status shc_state_check(shc_state *state);

/* Ends a text field with a NUL, and makes it printable. */
void shc_repair_text(char *text, size_t capacity);
#define SHC_REPAIR(field) shc_repair_text(field, sizeof(field))

static inline bool shc_is_rank(int64_t rank)
{
    return rank >= 0 && rank < SHC_MOST_RANKS;
}

bool shc_few_ranks_are_valid(const shc_few_ranks *losses);

#endif
