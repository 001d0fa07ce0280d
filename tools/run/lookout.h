/* Tells the records of this run from those of other jobs in the same SHC_DIR. */
#ifndef SHC_TOOLS_RUN_LOOKOUT_H
#define SHC_TOOLS_RUN_LOOKOUT_H

#include <glob.h>

#include "records.h"

/* Its random value marks every process of the run. */
#define RUN_VARIABLE "SHARDCOLL_RUN"

typedef enum record_owner {
    OWNER_UNKNOWN,  /* the record could not be read yet */
    OWNER_EARLIER,  /* it was there before the run */
    OWNER_THIS_RUN, /* these two are known from its process */
    OWNER_OTHER_RUN,
    OWNER_UNSEEN /* its process had ended, or is out of sight on another host */
} record_owner;

typedef struct lookout {
    shc_path root;
    char pattern[2 * SHC_FOLDER_PATH_BYTES];
    char mark[48]; /* RUN_VARIABLE=value */
    glob_t paths;  /* of the records that were there at the last look, sorted */
    record_owner *owners;
} lookout;

/* Sets RUN_VARIABLE, and notes the records that exist. `dir` is the value of SHC_DIR. */
shc_status lookout_open(lookout *watch, const char *dir);
void lookout_close(lookout *watch);

/* Finds out whose the new records are. Returns the time until the next look is due. */
uint64_t lookout_look(lookout *watch);

/* The run's latest job that has left records, or NULL. If no job is known to be the run's, it is
 * one that may be, and not `is_certain`. The catalog needs freeing even after an error. */
shc_status lookout_find_job(lookout *watch, catalog *found, const found_job **job,
                            bool *is_certain);

#endif
