/* A job's latest calls as a timeline, in the JSON form of Chrome's trace events. */
#ifndef SHC_TOOLS_TRACE_H
#define SHC_TOOLS_TRACE_H

#include "diag/stack/symbols.h"
#include "records.h"

shc_status trace_write(const found_job *job, shc_symbols **symbols, const char *path);

#endif
