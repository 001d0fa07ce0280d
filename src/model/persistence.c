/* The two persistence thresholds, with the meanings that they have in DeepSpeed. */
#include "model/persistence.h"

static bool is_small(const shc_declaration *declaration, int parameter)
{
    return declaration->parameters[parameter].elements <=
           declaration->config.parameter_persistence_elements;
}

static bool all_are_small(const shc_declaration *declaration, const shc_group *group)
{
    int p = group->first_parameter;
    while (p >= 0 && is_small(declaration, p)) {
        p = declaration->parameters[p].next_in_group;
    }
    return p < 0;
}

void shc_persistence_decide(const shc_declaration *declaration, bool *persists)
{
    size_t room = declaration->config.model_persistence_elements;
    for (int p = 0; p < declaration->parameter_count; p++) {
        const shc_group *group = &declaration->groups[declaration->parameters[p].group];
        bool whole = (group->flags & SHC_GROUP_CONTIGUOUS) != 0;
        if (whole && p != group->first_parameter) {
            persists[p] = persists[group->first_parameter];
            continue;
        }
        size_t elements = whole ? group->elements : declaration->parameters[p].elements;
        persists[p] = elements <= room &&
                      (whole ? all_are_small(declaration, group) : is_small(declaration, p));
        room -= persists[p] ? elements : 0;
    }
}
