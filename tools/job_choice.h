/* One job of a catalog, for the commands that take --job. */
#ifndef SHC_TOOLS_JOB_CHOICE_H
#define SHC_TOOLS_JOB_CHOICE_H

#include <stdio.h>

#include "options.h"
#include "output.h"
#include "records.h"

/* Parses --job into a `const char *`: the first digits of an id. */
shc_status option_job(const option_row *row, const char *text);

/* The job with an id that starts with `prefix`, or else the latest. There must be one job. */
shc_status catalog_choose(const catalog *found, const char *prefix, const found_job **job);

/* Adds the job's states, each with its latest `depth` calls, and sorts the survey. A record that
 * can no longer be read gets a warning. */
shc_status job_survey(const found_job *job, size_t depth, shc_survey *survey);

short_text job_id(const found_job *job);

/* Such as: 3f2a9c0177be04d1, 4 records, last heard of 2026-12-25 08:30:12 */
short_text job_describe(const found_job *job);

void catalog_print_others(const catalog *found, const found_job *chosen, FILE *stream);

/* Adds "job" and "other_jobs". */
void catalog_put_jobs(const catalog *found, const found_job *chosen, json_object *document);

#endif
