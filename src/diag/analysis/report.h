/* Puts a finding into words, into JSON, and into a graph. */
#ifndef SHC_DIAG_REPORT_H
#define SHC_DIAG_REPORT_H

#include "diag/analysis/analysis.h"

/* The report's first line, without "shardcoll: ". It needs no sites and no stacks. */
SHC_PRIVATE void shc_report_summary(const shc_survey *survey, const shc_finding *finding,
                                    char summary[SHC_SUMMARY_BYTES]);

/* The lines after that. The caller frees this text and those below. NULL means out of memory. */
SHC_PRIVATE char *shc_report_details(const shc_survey *survey, const shc_finding *finding);

SHC_PRIVATE char *shc_report_json(const shc_survey *survey, const shc_finding *finding);

/* Who waits for whom, in the language of Graphviz. */
SHC_PRIVATE char *shc_report_dot(const shc_survey *survey, const shc_finding *finding);

#endif
