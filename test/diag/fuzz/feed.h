/* What the fuzzers do with all that parses. */
#ifndef SHC_TEST_FEED_H
#define SHC_TEST_FEED_H

#include <stdio.h>
#include <stdlib.h>

#include "diag/watchdog/wire.h"

/* libFuzzer calls this, and each fuzzer defines it. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Unlike assert(), it stays whatever the flags are. */
#define DEMAND(condition)                                                          \
    do {                                                                           \
        if (!(condition)) {                                                        \
            fprintf(stderr, "%s:%d: false: %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                               \
        }                                                                          \
    } while (0)

/* The secret and the own nonce of the link that is fuzzed. */
#define FEED_SECRET ((const uint64_t[]){1, 2})
#define FEED_NONCE UINT64_C(3)

/* Analyses it, as a live job and as a past one, writes every report, and frees it. */
void feed_survey(shc_survey *survey);

/* Gives it to each parser of messages. */
void feed_message(const shc_bytes *message);

#endif
