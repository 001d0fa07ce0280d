/* Finds the records under some folders, and tells which job each belongs to. */
#ifndef SHC_TOOLS_RECORDS_H
#define SHC_TOOLS_RECORDS_H

#include "diag/recorder/folder.h"
#include "diag/survey.h"

enum {
    SEARCH_LEVELS = 6 /* of folders below one that is given */
};

/* What is needed to choose among records. The rest stays in the file until it is wanted. */
typedef struct found_record {
    char *path;
    shc_identity identity;
    shc_door door;
    uint64_t first_ns; /* since 1970: the earliest and the latest time that it holds */
    uint64_t last_ns;
    bool is_running; /* on this host, perhaps stopped, and still in its job */
    bool is_stopped;
    bool has_failed;
    size_t job; /* equal in the records of one job */
} found_record;

typedef struct found_job {
    uint64_t id;                 /* that of its lowest rank */
    const found_record *records; /* by rank, one for each */
    size_t count;
    uint64_t first_ns;
    uint64_t last_ns;
    uint64_t start;  /* of one of its running processes, as /proc gives it; or 0 */
    bool is_running; /* these two hold if they do for any of its records */
    bool has_failed;
} found_job;

typedef struct catalog {
    shc_path where; /* for messages */
    found_record *records;
    size_t record_count;
    size_t record_capacity;
    found_job *jobs; /* latest first: running ones by their start, then the rest by their end */
    size_t job_count;
    char **unreadable; /* an error for each record or folder that could not be read */
    size_t unreadable_count;
    size_t unreadable_capacity;
} catalog;

/* Each place is a folder or a record; with none, it looks in SHC_DIR. A place that is missing is an
 * error. What cannot be read inside one gets a warning. The catalog needs freeing even after an
 * error. */
shc_status catalog_search(catalog *found, const char *const *places, size_t place_count);
void catalog_free(catalog *found);

/* Forgets the jobs that are not running. */
void catalog_keep_running(catalog *found);

#endif
