/* The input of the fuzzer of records. A record is large, mostly empty, and sealed, so blind changes
 * to one get nowhere. An input is instead a plan, and patches to the records of the example job. */
#ifndef SHC_TEST_PATCH_H
#define SHC_TEST_PATCH_H

#include "diag/recorder/example.h"
#include "diag/watchdog/wire.h"

typedef struct patch_plan {
    uint8_t is_writing; /* these three have a bit for each rank */
    uint8_t is_missing;
    uint8_t is_cut;
    uint8_t depth;
    uint8_t processes[EXAMPLE_RANKS]; /* shc_process_state */
    uint16_t cut_bytes;               /* that are left */
} patch_plan;

/* Adds patches that turn that rank's example record into `record`, and seal it. */
void patch_describe(shc_bytes *input, int rank, const shc_record *record);

/* Adds the records that parse. */
void patch_parse(const uint8_t *input, size_t bytes, shc_survey *survey);

#endif
