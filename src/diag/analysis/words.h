/* The phrases that reports are made of. Each shc_say function adds one to a line. */
#ifndef SHC_DIAG_WORDS_H
#define SHC_DIAG_WORDS_H

#include "base/error.h"
#include "diag/analysis/analysis.h"

/* Starts as all zeros. What does not fit is dropped, between characters. */
typedef struct shc_line {
    size_t length;
    char text[2 * SHC_SUMMARY_BYTES];
} shc_line;

SHC_PRIVATE void shc_say(shc_line *line, const char *format, ...) SHC_PRINTF(2, 3);

static inline const char *shc_one_or_more(const shc_ranks *ranks, const char *one, const char *more)
{
    return ranks->count == 1 ? one : more;
}

/* "0-18,20-31", "0-28 by 4", or "1,5,7 and 9 more". The numbers take about `columns` at most. */
void shc_say_numbers(shc_line *line, const shc_ranks *ranks, size_t columns);

/* "rank 19", or "ranks 0-7". */
SHC_PRIVATE void shc_say_ranks(shc_line *line, const shc_ranks *ranks, size_t columns);

/* " (node2)" or " (node0, node1 and other hosts)". Nothing if no host is known, or if they are on
 * several and `most_hosts` is 1. */
SHC_PRIVATE void shc_say_hosts(shc_line *line, const shc_survey *survey, const shc_ranks *ranks,
                               size_t most_hosts);

/* Ranks and their hosts. */
void shc_say_who(shc_line *line, const shc_survey *survey, const shc_ranks *ranks);

/* "1.2 s", in every locale. */
SHC_PRIVATE void shc_say_seconds(shc_line *line, uint64_t ns);

/* "backward (train.c:212)", or "libfoo.so+0x1a2b". */
SHC_PRIVATE void shc_say_site(shc_line *line, const shc_site *site);

/* "all_gather", or for an internal call its label. */
void shc_say_operation(shc_line *line, const shc_signature *call);
SHC_PRIVATE void shc_say_call(shc_line *line, const shc_signature *call);

/* Where a party is: call 7 on "world". */
void shc_say_place(shc_line *line, const shc_party *party);

/* Those of the communicator that it waits in or used last, which say whose calls it makes. */
unsigned shc_party_flags(const shc_party *party);

/* The function with which its ranks should leave the job. */
const char *shc_party_farewell(const shc_party *party);

/* What its role means, to follow its ranks: "has called MPI_Finalize". */
void shc_say_role(shc_line *line, const shc_survey *survey, const shc_party *party);

/* "node0 cannot reach node1 at 198.18.0.3:40211". */
void shc_say_link(shc_line *line, const shc_broken_link *link);

/* NULL if it is not known. */
SHC_PRIVATE const shc_site *shc_party_site(const shc_party *party);

/* "" if it is not known. */
const char *shc_host_of_rank(const shc_survey *survey, int rank);

/* The latest pulse of any rank on its host: the survey's time, by that host's clock. */
uint64_t shc_host_now_unix_ns(const shc_survey *survey, const shc_state *state);

/* How long before that one of the rank's times was. */
uint64_t shc_ns_since(const shc_survey *survey, const shc_state *state, uint64_t ticks);

#endif
