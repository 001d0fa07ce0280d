/* A finished plan, and its two forms. */
#ifndef SHC_TOOLS_PLAN_REPORT_H
#define SHC_TOOLS_PLAN_REPORT_H

#include "plan/costs.h"
#include "plan/subject.h"

#define PLAN_MOST_THRESHOLDS 32

typedef struct plan_report {
    plan_sources sources;
    plan_subject subject;
    plan_sample sample;
    plan_costs costs;
    bool has_sweep;
    threshold_costs sweep[PLAN_MOST_THRESHOLDS]; /* ascending; none below stage 3 */
    int sweep_count;
} plan_report;

void plan_print_text(const plan_report *report);
void plan_print_json(const plan_report *report);

/* NULL where there is no such call. */
static inline const char *plan_algorithm_name(shc_algorithm_id id)
{
    return id != SHC_ALGORITHM_AUTO ? shc_algorithm_name(id) : NULL;
}

#endif
