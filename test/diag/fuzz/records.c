/* Fuzzes the parser of records. patch.h says what an input is. */
#include "diag/fuzz/feed.h"
#include "diag/fuzz/patch.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    shc_survey survey = {0};
    patch_parse(data, size, &survey);
    feed_survey(&survey);
    return 0;
}
