/* The order in which a rank used its groups in one step, and the policies that follow from it, with
 * the meanings that they have in DeepSpeed. Pure. */
#ifndef SHC_MODEL_ORDER_H
#define SHC_MODEL_ORDER_H

#include "base/util.h"
#include "shardcoll_model.h"

#define SHC_NEVER SIZE_MAX /* as a position in an order */

typedef struct shc_use {
    int group;
    size_t start_elements; /* of all the uses before it */
    size_t next;           /* the positions of the group's next use, and of its last */
    size_t previous;
} shc_use;

/* Starts as zeros. */
typedef struct shc_order {
    shc_use *uses;
    size_t count;
    size_t capacity;
    size_t elements;
} shc_order;

/* An order that is very long, or finds no memory, lacks its end. That costs only speed. */
void shc_order_add(shc_order *order, int group, size_t elements);

/* In these two, the use at `position` is expected next, and `later` is not before it. */

/* Whether a group stays gathered for its use at `later`. */
bool shc_policy_keeps(const shc_model_config *config, const shc_order *order, size_t position,
                      size_t later);

/* Whether the use at `later` is near enough to be gathered ahead. */
bool shc_policy_reaches(const shc_model_config *config, const shc_order *order, size_t position,
                        size_t later);

/* Whether that many elements may be gathered ahead, beside those that are live. */
bool shc_policy_has_room(const shc_model_config *config, size_t live_elements, size_t elements);

#endif
