/* Picks the job that --job names, loads it, and tells of it and of the others. */
#include "job_choice.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/error.h"
#include "diag/recorder/reader.h"

enum {
    MOST_LISTED_JOBS = SHC_KEPT_JOBS
};

static short_text format_id(uint64_t id)
{
    short_text result;
    snprintf(result.text, sizeof result.text, "%016" PRIx64, id);
    return result;
}

shc_status option_job(const option_row *row, const char *text)
{
    size_t skipped =
        strncmp(text, SHC_JOB_PREFIX, strlen(SHC_JOB_PREFIX)) == 0 ? strlen(SHC_JOB_PREFIX) : 0;
    const char *digits = text + skipped;
    size_t length = strspn(digits, "0123456789abcdefABCDEF");
    if (length == 0 || length > 16 || digits[length] != '\0') {
        return shc_fail(SHC_ERR_ARGUMENT, "%s is \"%.80s\": it must be 1 to 16 hexadecimal digits",
                        row->name, text);
    }
    return option_text(row, digits);
}

static bool answers_to(const found_job *job, const char *prefix)
{
    for (size_t i = 0; i < job->count; i++) {
        if (strncasecmp(format_id(job->records[i].identity.job).text, prefix, strlen(prefix)) ==
            0) {
            return true;
        }
    }
    return false;
}

shc_status catalog_choose(const catalog *found, const char *prefix, const found_job **job)
{
    *job = prefix == NULL ? found->jobs : NULL;
    for (size_t i = 0; prefix != NULL && i < found->job_count; i++) {
        if (!answers_to(&found->jobs[i], prefix)) {
            continue;
        }
        if (*job != NULL) {
            return shc_fail(SHC_ERR_ARGUMENT, "--job %s fits both %s and %s: give more digits",
                            prefix, format_id((*job)->id).text, format_id(found->jobs[i].id).text);
        }
        *job = &found->jobs[i];
    }
    return *job != NULL ? SHC_OK
                        : shc_fail(SHC_ERR_ARGUMENT,
                                   "--job %s fits no job: without --job, they are listed", prefix);
}

shc_status job_survey(const found_job *job, size_t depth, shc_survey *survey)
{
    for (size_t i = 0; i < job->count; i++) {
        shc_state state;
        if (shc_record_load(job->records[i].path, depth, &state, NULL) == SHC_OK) {
            SHC_TRY(shc_survey_add(survey, &state));
        } else {
            shc_warn("%s", shc_last_error());
        }
    }
    shc_survey_sort(survey);
    return survey->count > 0 ? SHC_OK
                             : shc_fail(SHC_ERR_STATE, "the records of job %s have just gone",
                                        format_id(job->id).text);
}

short_text job_id(const found_job *job)
{
    return format_id(job->id);
}

short_text job_describe(const found_job *job)
{
    time_t seconds = (time_t)(job->last_ns / SHC_SECOND);
    struct tm local;
    char when[48] = "running";
    if (!job->is_running && localtime_r(&seconds, &local) != NULL) {
        strftime(when, sizeof when, "last heard of %F %T", &local);
    }
    short_text result;
    snprintf(result.text, sizeof result.text, "%016" PRIx64 ", %zu record%s, %s", job->id,
             job->count, job->count == 1 ? "" : "s", when);
    return result;
}

void catalog_print_others(const catalog *found, const found_job *chosen, FILE *stream)
{
    if (found->job_count > 1) {
        fprintf(stream, "Other jobs, which --job picks:\n");
    }
    size_t listed = 0;
    for (size_t i = 0; i < found->job_count && listed < MOST_LISTED_JOBS; i++) {
        if (&found->jobs[i] != chosen) {
            fprintf(stream, "  %s\n", job_describe(&found->jobs[i]).text);
            listed++;
        }
    }
    if (listed + 1 < found->job_count) {
        fprintf(stream, "  and %zu more, which --json lists\n", found->job_count - listed - 1);
    }
}

static void put_job(json_object *object, const found_job *job)
{
    put_text(object, "id", job_id(job).text);
    put_integer(object, "records", (int64_t)job->count);
    put_flag(object, "running", job->is_running);
    put_integer(object, "last_heard", (int64_t)(job->last_ns / SHC_SECOND));
}

void catalog_put_jobs(const catalog *found, const found_job *chosen, json_object *document)
{
    put_job(put_object(document, "job"), chosen);
    json_object *others = put_array(document, "other_jobs");
    for (size_t i = 0; i < found->job_count; i++) {
        if (&found->jobs[i] != chosen) {
            put_job(put_object(others, NULL), &found->jobs[i]);
        }
    }
}
