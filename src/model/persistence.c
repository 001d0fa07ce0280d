/* The two persistence thresholds, with the meanings that they have in DeepSpeed. */
#include "model/persistence.h"

static bool is_candidate(const shc_declaration *declaration, int parameter)
{
    const shc_model_config *config = &declaration->config;
    if (config->persistence_rule == NULL) {
        return declaration->parameters[parameter].elements <=
               config->parameter_persistence_elements;
    }
    shc_parameter_info info = shc_declaration_describe(declaration, parameter);
    return config->persistence_rule(config->persistence_context, &info) != 0;
}

static int next_original(const shc_declaration *declaration, int parameter)
{
    while (parameter >= 0 && shc_is_tied(declaration, parameter)) {
        parameter = declaration->parameters[parameter].next_in_group;
    }
    return parameter;
}

static bool all_are_candidates(const shc_declaration *declaration, int parameter)
{
    while (parameter >= 0 && is_candidate(declaration, parameter)) {
        parameter = next_original(declaration, declaration->parameters[parameter].next_in_group);
    }
    return parameter < 0;
}

/* `room` is what the model's limit has left. */
static bool decide(const shc_declaration *declaration, int parameter, size_t *room)
{
    const shc_group *group = &declaration->groups[declaration->parameters[parameter].group];
    bool whole = (group->flags & SHC_GROUP_CONTIGUOUS) != 0;
    int first = whole ? next_original(declaration, group->first_parameter) : parameter;
    if (parameter != first) {
        return declaration->parameters[first].persists;
    }
    size_t elements = whole ? group->elements : declaration->parameters[parameter].elements;
    bool persists = elements <= *room && (whole ? all_are_candidates(declaration, first)
                                                : is_candidate(declaration, parameter));
    *room -= persists ? elements : 0;
    return persists;
}

void shc_persistence_decide(shc_declaration *declaration)
{
    size_t room = declaration->config.model_persistence_elements;
    for (int p = 0; p < declaration->parameter_count; p++) {
        declaration->parameters[p].persists =
            !shc_is_tied(declaration, p) &&
            (declaration->config.stage < 3 || decide(declaration, p, &room));
    }
}
