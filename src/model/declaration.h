/* What the caller declared: groups and parameters. Pure: it knows of no rank. */
#ifndef SHC_MODEL_DECLARATION_H
#define SHC_MODEL_DECLARATION_H

#include "model/names.h"
#include "shardcoll_model.h"

typedef struct shc_parameter {
    const char *name;
    int group;
    int next_in_group; /* -1 after the last */
    shc_dtype dtype;
    int dimensions;
    size_t shape[SHC_MAX_DIMENSIONS];
    size_t elements;
    bool is_frozen; /* this and `persists` are set only in an original */
    bool persists;  /* once that has been decided */
    int original;   /* its own number, unless it is tied */
    int next_tied;  /* from an original through all that are tied to it; -1 after the last */
} shc_parameter;

typedef struct shc_group {
    const char *name;
    unsigned flags;
    int first_parameter; /* -1 if it has none */
    int last_parameter;
    size_t elements; /* without those of tied parameters */
    bool has_ties;   /* some of its parameters are tied ones */
} shc_group;

/* Starts as a config and zeros. */
typedef struct shc_declaration {
    shc_model_config config;
    shc_group *groups;
    shc_parameter *parameters;
    int group_count;
    int parameter_count;
    size_t elements;

    shc_names group_names;
    shc_names parameter_names;
    size_t group_capacity;
    size_t parameter_capacity;
} shc_declaration;

SHC_PRIVATE shc_status shc_declare_group(shc_declaration *declaration, const char *name,
                                         unsigned flags);
SHC_PRIVATE shc_status shc_declare_parameter(shc_declaration *declaration, int group,
                                             const char *name, shc_dtype dtype, int dimensions,
                                             const size_t *shape);
shc_status shc_declare_tie(shc_declaration *declaration, int group, const char *name, int original);
shc_status shc_declare_frozen(shc_declaration *declaration, int parameter);

static inline bool shc_is_tied(const shc_declaration *declaration, int parameter)
{
    return declaration->parameters[parameter].original != parameter;
}

static inline const shc_parameter *shc_original_of(const shc_declaration *declaration,
                                                   int parameter)
{
    return &declaration->parameters[declaration->parameters[parameter].original];
}

/* Its residence is SHC_SHARDED. */
shc_parameter_info shc_declaration_describe(const shc_declaration *declaration, int parameter);

/* Returned by value, so that it can be an argument of printf(). */
typedef struct shc_shape_text {
    char text[SHC_MAX_DIMENSIONS * 22 + 3];
} shc_shape_text;

/* Such as "[768, 512]". */
shc_shape_text shc_format_shape(int dimensions, const size_t *shape);

shc_status shc_declaration_check_group(const shc_declaration *declaration, int group);
shc_status shc_declaration_check_parameter(const shc_declaration *declaration, int parameter);

/* All of it in words, for comparing between ranks: lines that each end with a NUL. The caller frees
 * the text. */
shc_status shc_declaration_write(const shc_declaration *declaration, char **text, size_t *bytes);

SHC_PRIVATE void shc_declaration_free(shc_declaration *declaration);

#endif
