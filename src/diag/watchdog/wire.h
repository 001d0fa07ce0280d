/* What watchdogs say to each other. All of a job's run the same version, and `shardcoll status` is
 * refused by another, so this is no lasting format. The parsers take any bytes. */
#ifndef SHC_DIAG_WIRE_H
#define SHC_DIAG_WIRE_H

#include "diag/survey.h"
#include "diag/watchdog/contact.h"

#define SHC_MOST_MESSAGE_BYTES ((size_t)64 << 20)

typedef enum shc_message_kind {
    SHC_MESSAGE_VISIT,     /* an order and contacts. The answer is their states. */
    SHC_MESSAGE_INTRODUCE, /* empty. The answer is the contacts that the other knows. */
    SHC_MESSAGE_LIFELINE,  /* the sender's contact. The answer is empty, and the link stays. */
    SHC_MESSAGE_ANSWER,
    SHC_MESSAGE_FAREWELL, /* ends a lifeline; the sender's last state, if it has one to give */
    SHC_MESSAGE_WILL, /* the farewell to assume if the lifeline is cut. An empty one revokes it. */
    SHC_MESSAGE_END
} shc_message_kind;

/* It starts as zeros, and its owner frees `data`. */
typedef struct shc_bytes {
    char *data;
    size_t size;
    size_t capacity;
    bool has_failed; /* memory ran out, or it passed SHC_MOST_MESSAGE_BYTES */
} shc_bytes;

void shc_bytes_add(shc_bytes *bytes, const void *data, size_t size);

typedef enum shc_order_kind {
    SHC_ORDER_SURVEY,  /* for an inquiry, which spares the rank one of its own */
    SHC_ORDER_PEEK,    /* which changes nothing */
    SHC_ORDER_NOTICE,  /* of a report whose first line is out */
    SHC_ORDER_RELEASE, /* the rest is out too, so the sentence is due */
    SHC_ORDER_END
} shc_order_kind;

/* How much a state should have. Each includes the one before. */
typedef enum shc_detail {
    SHC_DETAIL_CALLS,
    SHC_DETAIL_SITES, /* of those calls, and the program's own frames */
    SHC_DETAIL_SYMBOLS,
    SHC_DETAIL_STACKS,
    SHC_DETAIL_END
} shc_detail;

typedef struct shc_notice {
    uint32_t verdict;
    uint32_t status;        /* with which every communicator fails; SHC_OK in a warning */
    uint64_t hold_ns;       /* how long the sentence may wait for its release */
    shc_few_ranks culprits; /* if they are dead, or stragglers that wait for nobody */
    char summary[SHC_SUMMARY_BYTES];
} shc_notice;

#define SHC_LONGEST_BUDGET_NS UINT64_C(30000000000)

typedef struct shc_order {
    uint32_t kind;
    int32_t leader; /* the rank that gives it, or -1 */
    uint32_t depth; /* how many of its latest calls each rank is to show */
    uint32_t detail;
    uint64_t budget_ns; /* after which the answer is due, with whatever there is */
    shc_notice notice;
} shc_order;

void shc_wire_put_contacts(shc_bytes *to, const shc_contact *contacts, size_t count);
void shc_wire_put_visit(shc_bytes *to, const shc_order *order, const shc_contact *contacts,
                        size_t count);
/* States may be put one after another, or joined. */
void shc_wire_put_state(shc_bytes *to, const shc_state *state);

/* The caller frees *contacts. After an error there are none. */
shc_status shc_wire_get_contacts(const shc_bytes *from, shc_contact **contacts, size_t *count);
shc_status shc_wire_get_visit(const shc_bytes *from, shc_order *order, shc_contact **contacts,
                              size_t *count);
/* After an error the survey has those before the bad one. */
shc_status shc_wire_get_states(const shc_bytes *from, shc_survey *survey);

#endif
