/* What is planned: a model's tensors under a config, declared as a program would declare them. */
#ifndef SHC_TOOLS_PLAN_SUBJECT_H
#define SHC_TOOLS_PLAN_SUBJECT_H

#include "model/declaration.h"

/* Those after the paths are 0 unless they are given, and then override the config's file. */
typedef struct plan_sources {
    const char *model;
    const char *config; /* NULL for the library's defaults */
    shc_dtype dtype;
    size_t hidden_size;
    size_t accumulation_steps;
    size_t host_copy_bytes;
} plan_sources;

/* The tensors that have one number of elements. */
typedef struct size_class {
    size_t elements;
    int tensors;
    int persistent_tensors; /* under the config as it was read */
    int first;              /* the number of a parameter */
} size_class;

typedef struct plan_subject {
    shc_declaration declaration; /* all that is trained has its config's dtype */
    size_t hidden_size;          /* given or guessed; 0 if neither */
    size_class *classes;         /* ascending */
    int class_count;
} plan_subject;

/* `subject` starts as zeros, and is to be freed even if this fails. */
shc_status subject_load(plan_subject *subject, const plan_sources *sources, int ranks);
void subject_free(plan_subject *subject);

#endif
