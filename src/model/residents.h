/* Decides which groups are gathered, by following the last step's order through this one. It moves
 * no data itself, so a model and a forecast share it. What it decides depends on the rank's calls
 * alone, never on timing. Groups that persist whole are ignored. */
#ifndef SHC_MODEL_RESIDENTS_H
#define SHC_MODEL_RESIDENTS_H

#include "model/layout.h"
#include "model/order.h"

typedef struct shc_residents_ops {
    shc_status (*gather)(void *context, int group); /* starts it, or changes nothing */
    void (*drop)(void *context, int group);
} shc_residents_ops;

typedef enum shc_standing {
    SHC_ABSENT,
    SHC_EXPECTED, /* gathered ahead */
    SHC_USED
} shc_standing;

typedef struct shc_resident {
    shc_standing standing;
    size_t holds;
    bool is_requested; /* so it stays for its next use */
    size_t due;        /* its first use from `position` on */
    size_t past;       /* its last use before that */
} shc_resident;

typedef struct shc_residents {
    const shc_declaration *declaration;
    const shc_layout *layout;
    const shc_residents_ops *ops;
    void *context;
    shc_model_counters *counters;

    shc_resident *groups;
    shc_order recording;
    shc_order order;
    size_t position; /* of the use that is expected next */
    size_t ahead;    /* the uses before this have been gathered for */
    int stray;       /* the group of the last use, if that was not found in the order; or -1 */
} shc_residents;

/* The caller has set the first five fields, and the rest are zeros. They are to be freed even if
 * this fails. */
shc_status shc_residents_start(shc_residents *residents);
void shc_residents_free(shc_residents *residents);

/* A use begins, and ends. After some of these, call shc_residents_look_ahead(). */
shc_status shc_residents_hold(shc_residents *residents, int group);
void shc_residents_hold_again(shc_residents *residents, int group); /* within the same use */
void shc_residents_let_go(shc_residents *residents, int group);

/* Gathers what the policy says, as far as memory lasts. */
void shc_residents_look_ahead(shc_residents *residents);

/* Gathers a group, and keeps it until it is used or all are dropped. */
shc_status shc_residents_request(shc_residents *residents, int group);

/* None is held. */
void shc_residents_drop_all(shc_residents *residents);

/* Starts a step, which is expected to be like the last that used any group. */
void shc_residents_rewind(shc_residents *residents);

#endif
