/* What `status` and `explain` both do with a survey. */
#ifndef SHC_TOOLS_DIAGNOSIS_H
#define SHC_TOOLS_DIAGNOSIS_H

#include "diag/analysis/analysis.h"
#include "diag/stack/symbols.h"
#include "output.h"

void resolve_sites(shc_symbols **symbols, shc_state *state);

/* Adds the ranks that have a state. */
shc_status survey_ranks(const shc_survey *survey, shc_ranks *ranks);

/* The report, as a document that can be added to. */
shc_status report_document(const shc_survey *survey, const shc_finding *finding,
                           json_object **document);

#endif
