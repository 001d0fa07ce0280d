/* A dispute: two ranks have found that they disagree about what one sends the other, which no
 * call's digest shows. Each puts its side into its record, as the first call of a communicator of
 * the two, and the analysis finds a mismatch there as anywhere. The engine's lock is held. */
#ifndef SHC_ENGINE_DISPUTE_H
#define SHC_ENGINE_DISPUTE_H

#include "diag/record.h"

typedef struct shc_dispute {
    uint64_t opened_ns; /* 0 if there is none */
    uint64_t next_alert_ns;
    shc_comm_entry *entry; /* NULL if the record has no room */
    char subject[64];
    shc_signature own;
    shc_signature theirs;
} shc_dispute;

/* A communicator has one as the sender and one as the receiver, and returns false for any further.
 * `subject` follows the word "about", and `key` is the same for both ranks. The signatures are a
 * send and a receive. */
bool shc_dispute_open(shc_comm *comm, const char *subject, uint64_t key, const shc_signature *own,
                      uint64_t site, const shc_signature *theirs);

/* Asks for the verdict. It returns an error only if that is long overdue. */
shc_status shc_disputes_look(shc_comm *comm, uint64_t now_ns);

/* For a communicator that has failed, whose disputes stay in the record as history. */
void shc_disputes_close(shc_comm *comm);

#endif
