/* What `shardcoll explain` prints, for other subcommands. */
#ifndef SHC_TOOLS_EXPLAIN_H
#define SHC_TOOLS_EXPLAIN_H

#include <stdio.h>

#include "records.h"

/* The report on one of the catalog's jobs, as text. */
shc_status explain_job(const catalog *found, const found_job *job, FILE *stream);

#endif
