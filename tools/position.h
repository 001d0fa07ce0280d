/* Where one rank of a running job is. */
#ifndef SHC_TOOLS_POSITION_H
#define SHC_TOOLS_POSITION_H

#include "diag/analysis/words.h"
#include "output.h"

/* In the order in which they are listed. */
typedef enum condition {
    CONDITION_DEAD,
    CONDITION_EXITED,
    CONDITION_REFUSED,
    CONDITION_UNREACHABLE,
    CONDITION_FROZEN,
    CONDITION_UNKNOWN,
    CONDITION_FAILED,
    CONDITION_FINALIZED,
    CONDITION_LEFT,
    CONDITION_OUTSIDE,
    CONDITION_CALLING, /* from here on, it has work that has not ended */
    CONDITION_PENDING, /* and from here on, that work is stalled */
    CONDITION_POLLING,
    CONDITION_WAITING,
    CONDITION_END
} condition;

/* It points into its state. What is not known is NULL or 0. */
typedef struct position {
    int rank;
    const shc_state_head *head;
    condition condition;
    bool is_stopped;

    /* The call that it is in, or else its last. */
    const char *comm;
    uint64_t sequence;
    const shc_signature *call;
    const char *activity; /* what it waits in, if that is no call */
    shc_manner manner;    /* of its stall */
    const shc_site *site;
    uint64_t waited_ns;
} position;

position position_of(const shc_state *state);

/* As in JSON: "waiting". */
const char *condition_name(condition which);

/* Two lines: what the rank does, and its call. The second may stay empty. */
void position_describe(const position *at, shc_line *doing, shc_line *call);

/* Equal for positions that read the same but for how long they have waited. */
uint64_t position_hash(const position *at);

void position_put(json_object *object, const position *at);

#endif
