/* What `status` and `explain` both do with a survey. */
#include "diagnosis.h"

#include <stdlib.h>

#include "base/error.h"
#include "diag/analysis/report.h"

void resolve_sites(shc_symbols **symbols, shc_state *state)
{
    for (size_t i = 0; i < state->site_count; i++) {
        shc_symbols_resolve(symbols, &state->sites[i]);
    }
}

shc_status survey_ranks(const shc_survey *survey, shc_ranks *ranks)
{
    for (size_t i = 0; i < survey->count; i++) {
        SHC_TRY(shc_ranks_add(ranks, shc_state_rank(&survey->states[i])));
    }
    return SHC_OK;
}

shc_status report_document(const shc_survey *survey, const shc_finding *finding,
                           json_object **document)
{
    char *text = shc_report_json(survey, finding);
    *document = text != NULL ? json_tokener_parse(text) : NULL;
    free(text);
    return *document != NULL ? SHC_OK : shc_fail(SHC_ERR_MEMORY, "out of memory for the report");
}
