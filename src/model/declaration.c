/* Checks and records a model's declaration. */
#include "model/declaration.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/error.h"
#include "model/choices.h"

/* Within these, no size or offset in a layout can overflow, padding included. */
#define MOST_ELEMENTS ((size_t)1 << 56)
enum {
    MOST_NAMES = 1 << 24
};

static shc_status check_name(const shc_names *names, const char *kind, const char *name)
{
    if (name == NULL || name[0] == '\0') {
        return shc_fail(SHC_ERR_ARGUMENT, "a %s's name is %s", kind,
                        name == NULL ? "NULL" : "empty");
    }
    if (strnlen(name, SHC_MAX_NAME_BYTES + 1) > SHC_MAX_NAME_BYTES) {
        return shc_fail(SHC_ERR_ARGUMENT, "the name of %s \"%.40s...\" is longer than %d bytes",
                        kind, name, SHC_MAX_NAME_BYTES);
    }
    if (shc_names_find(names, name) >= 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "there is a %s with the name \"%s\" already", kind, name);
    }
    if (names->count == MOST_NAMES) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s \"%s\" is one more than the %d that a model can have",
                        kind, name, MOST_NAMES);
    }
    return SHC_OK;
}

shc_status shc_declare_group(shc_declaration *declaration, const char *name, unsigned flags)
{
    SHC_TRY(check_name(&declaration->group_names, "group", name));
    if ((flags & ~SHC_GROUP_CONTIGUOUS) != 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "group \"%s\": flags is %#x, which has an unknown bit",
                        name, flags);
    }
    shc_group group = {.flags = flags, .first_parameter = -1};
    SHC_TRY(shc_reserve(&declaration->groups, &declaration->group_capacity,
                        (size_t)declaration->group_count + 1, sizeof group));
    SHC_TRY(shc_names_add(&declaration->group_names, name, &group.name));
    declaration->groups[declaration->group_count++] = group;
    return SHC_OK;
}

static shc_status read_shape(const shc_declaration *declaration, const char *name,
                             const size_t *shape, shc_parameter *parameter)
{
    if (parameter->dimensions < 0 || parameter->dimensions > SHC_MAX_DIMENSIONS) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "parameter \"%s\": dimensions is %d, and must be from 0 to %d", name,
                        parameter->dimensions, SHC_MAX_DIMENSIONS);
    }
    if (shape == NULL && parameter->dimensions > 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "parameter \"%s\": shape is NULL", name);
    }
    bool overflows = false;
    parameter->elements = 1;
    for (int i = 0; i < parameter->dimensions; i++) {
        parameter->shape[i] = shape[i];
        overflows |= __builtin_mul_overflow(parameter->elements, shape[i], &parameter->elements);
    }
    if (overflows || parameter->elements > MOST_ELEMENTS - declaration->elements) {
        return shc_fail(
            SHC_ERR_ARGUMENT,
            "parameter \"%s\": its shape overflows the 2^56 elements that a model can have", name);
    }
    return SHC_OK;
}

static shc_status add_parameter(shc_declaration *declaration, const char *name,
                                shc_parameter parameter)
{
    SHC_TRY(shc_reserve(&declaration->parameters, &declaration->parameter_capacity,
                        (size_t)declaration->parameter_count + 1, sizeof parameter));
    SHC_TRY(shc_names_add(&declaration->parameter_names, name, &parameter.name));

    int number = declaration->parameter_count++;
    shc_group *home = &declaration->groups[parameter.group];
    parameter.next_in_group = -1;
    declaration->parameters[number] = parameter;
    *(home->first_parameter < 0 ? &home->first_parameter
                                : &declaration->parameters[home->last_parameter].next_in_group) =
        number;
    home->last_parameter = number;
    return SHC_OK;
}

shc_status shc_declare_parameter(shc_declaration *declaration, int group, const char *name,
                                 shc_dtype dtype, int dimensions, const size_t *shape)
{
    SHC_TRY(check_name(&declaration->parameter_names, "parameter", name));
    SHC_TRY(shc_declaration_check_group(declaration, group));
    dtype = dtype == SHC_DTYPE_DEFAULT ? declaration->config.dtype : dtype;
    if (shc_dtype_bytes(dtype) == 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "parameter \"%s\": dtype is %d, which is not a dtype%s",
                        name, (int)dtype,
                        dtype == SHC_DTYPE_DEFAULT ? ", and the config gives none" : "");
    }
    shc_parameter parameter = {.group = group,
                               .dtype = dtype,
                               .dimensions = dimensions,
                               .is_frozen = !shc_dtype_is_float(dtype),
                               .original = declaration->parameter_count,
                               .next_tied = -1};
    SHC_TRY(read_shape(declaration, name, shape, &parameter));
    SHC_TRY(add_parameter(declaration, name, parameter));
    declaration->groups[group].elements += parameter.elements;
    declaration->elements += parameter.elements;
    return SHC_OK;
}

shc_status shc_declare_tie(shc_declaration *declaration, int group, const char *name, int original)
{
    SHC_TRY(check_name(&declaration->parameter_names, "parameter", name));
    SHC_TRY(shc_declaration_check_group(declaration, group));
    SHC_TRY(shc_declaration_check_parameter(declaration, original));
    shc_parameter tied = *shc_original_of(declaration, original);
    tied.group = group;
    tied.is_frozen = tied.persists = false;
    SHC_TRY(add_parameter(declaration, name, tied));
    declaration->parameters[tied.original].next_tied = declaration->parameter_count - 1;
    declaration->groups[group].has_ties = true;
    return SHC_OK;
}

shc_status shc_declare_frozen(shc_declaration *declaration, int parameter)
{
    SHC_TRY(shc_declaration_check_parameter(declaration, parameter));
    declaration->parameters[declaration->parameters[parameter].original].is_frozen = true;
    return SHC_OK;
}

shc_parameter_info shc_declaration_describe(const shc_declaration *declaration, int parameter)
{
    const shc_parameter *declared = &declaration->parameters[parameter];
    shc_parameter_info info = {
        .size = sizeof info,
        .name = declared->name,
        .group = declared->group,
        .dtype = declared->dtype,
        .dimensions = declared->dimensions,
        .elements = declared->elements,
        .is_frozen = shc_original_of(declaration, parameter)->is_frozen,
        .tied_to = shc_is_tied(declaration, parameter) ? declared->original : -1,
    };
    memcpy(info.shape, declared->shape, sizeof info.shape);
    return info;
}

shc_shape_text shc_format_shape(int dimensions, const size_t *shape)
{
    shc_shape_text result = {"["};
    size_t at = 1;
    for (int i = 0; i < dimensions; i++) {
        at += (size_t)snprintf(result.text + at, sizeof result.text - at, "%s%zu",
                               i > 0 ? ", " : "", shape[i]);
    }
    result.text[at] = ']';
    return result;
}

static shc_status check_number(const char *kind, int number, int count)
{
    if (number < 0 || number >= count) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s is %d, but the model has %d %ss", kind, number, count,
                        kind);
    }
    return SHC_OK;
}

shc_status shc_declaration_check_group(const shc_declaration *declaration, int group)
{
    return check_number("group", group, declaration->group_count);
}

shc_status shc_declaration_check_parameter(const shc_declaration *declaration, int parameter)
{
    return check_number("parameter", parameter, declaration->parameter_count);
}

static void write_lines(const shc_declaration *declaration, FILE *out)
{
    shc_choices_write(&declaration->config, out);
    for (int i = 0; i < declaration->group_count; i++) {
        const shc_group *group = &declaration->groups[i];
        fprintf(out, "%sgroup \"%s\"%c", group->flags & SHC_GROUP_CONTIGUOUS ? "contiguous " : "",
                group->name, '\0');
    }
    fprintf(out, "no more groups%c", '\0');
    for (int i = 0; i < declaration->parameter_count; i++) {
        const shc_parameter *parameter = &declaration->parameters[i];
        fprintf(out, "parameter \"%s\" %s %s in group \"%s\"%s%s", parameter->name,
                shc_dtype_name(parameter->dtype),
                shc_format_shape(parameter->dimensions, parameter->shape).text,
                declaration->groups[parameter->group].name, parameter->is_frozen ? ", frozen" : "",
                parameter->persists ? ", persistent" : "");
        if (shc_is_tied(declaration, i)) {
            fprintf(out, ", tied to \"%s\"", shc_original_of(declaration, i)->name);
        }
        fputc('\0', out);
    }
    fprintf(out, "no more parameters%c", '\0');
}

shc_status shc_declaration_write(const shc_declaration *declaration, char **text, size_t *bytes)
{
    *text = NULL;
    FILE *out = open_memstream(text, bytes);
    bool failed = out == NULL;
    if (!failed) {
        write_lines(declaration, out);
        failed = ferror(out) != 0;
        failed |= fclose(out) != 0;
    }
    return failed ? shc_fail(SHC_ERR_MEMORY, "out of memory for a list of %d parameters",
                             declaration->parameter_count)
                  : SHC_OK;
}

void shc_declaration_free(shc_declaration *declaration)
{
    shc_names_free(&declaration->group_names);
    shc_names_free(&declaration->parameter_names);
    free(declaration->groups);
    free(declaration->parameters);
}
