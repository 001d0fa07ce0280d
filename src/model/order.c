/* Records an order, and measures distances in it. */
#include "model/order.h"

enum {
    MOST_USES = 1 << 20
};

void shc_order_add(shc_order *order, int group, size_t elements)
{
    if (order->count < MOST_USES && elements < SIZE_MAX - order->elements &&
        shc_reserve(&order->uses, &order->capacity, order->count + 1, sizeof(shc_use)) == SHC_OK) {
        order->uses[order->count++] = (shc_use){.group = group, .start_elements = order->elements};
        order->elements += elements;
    }
}

static bool is_within(const shc_order *order, size_t position, size_t later, size_t elements)
{
    return later < order->count &&
           order->uses[later].start_elements - order->uses[position].start_elements < elements;
}

bool shc_policy_keeps(const shc_model_config *config, const shc_order *order, size_t position,
                      size_t later)
{
    return is_within(order, position, later, config->max_reuse_elements);
}

bool shc_policy_reaches(const shc_model_config *config, const shc_order *order, size_t position,
                        size_t later)
{
    return is_within(order, position, later, config->prefetch_elements);
}

bool shc_policy_has_room(const shc_model_config *config, size_t live_elements, size_t elements)
{
    return live_elements + elements <= config->max_live_elements;
}
