/* Where records lie: SHC_DIR/job-ID/rank-N-TOKEN.shc, and report.json beside them. */
#ifndef SHC_DIAG_FOLDER_H
#define SHC_DIAG_FOLDER_H

#include "base/settings.h"
#include "diag/record.h"

#define SHC_JOB_PREFIX "job-"
#define SHC_RECORD_SUFFIX ".shc"
#define SHC_REPORT_NAME "report.json"

enum {
    SHC_KEPT_JOBS = 8, /* that have ended */
    SHC_FOLDER_PATH_BYTES = SHC_PATH_BYTES + 128
};

typedef struct shc_path {
    char text[SHC_FOLDER_PATH_BYTES];
} shc_path;

/* The value of SHC_DIR, or this user's folder in /dev/shm if that is "". */
SHC_PRIVATE shc_path shc_folder_root(const char *setting);

shc_path shc_folder_record(const shc_path *root, uint64_t job, int rank, uint64_t token);
shc_path shc_folder_report(const shc_path *root, uint64_t job);

/* Makes an empty record that only this user can open. The first rank of a job to do so on its host
 * also removes all but the latest SHC_KEPT_JOBS jobs that have ended. */
shc_status shc_folder_create(const shc_path *root, const shc_identity *identity, int *fd);

/* Removes this host's records of the job, if all its ranks there have ended well. */
void shc_folder_tidy(const shc_path *root, const shc_identity *identity);

#endif
