/* Made-up calls and records. It needs no Check, so that fuzzers can use it too. */
#ifndef SHC_TEST_EXAMPLE_H
#define SHC_TEST_EXAMPLE_H

#include "diag/recorder/recorder.h"

enum {
    EXAMPLE_RANKS = 4,
    EXAMPLE_CALLS = 5,
    EXAMPLE_WORLD = 0x1001, /* ids */
    EXAMPLE_PAIR = 0x2000   /* of the even ranks; the odd ranks' is the next */
};

/* Its members are 0 to size - 1. It warns after 10 s and fails after 60 s. */
shc_comm_facts example_facts(uint64_t id, const char *name, int size);

/* An all-reduce whose count and label, from end to end, depend on `sequence`. */
shc_signature example_signature(uint64_t sequence, uint64_t past);

/* The communicator's next such call. */
shc_signature example_next(const shc_comm_entry *comm);

/* Both return the call's number. The second also ends the call. */
uint64_t example_post(shc_recorder *recorder, shc_comm_entry *comm, shc_signature call,
                      uint64_t site);
uint64_t example_call(shc_recorder *recorder, shc_comm_entry *comm, uint64_t site);

/* The rank has been blocked in that call for 2 s. */
shc_stall example_stall(const shc_recorder *recorder, uint64_t number, int awaited);

/* One rank of a job on two hosts, the same on every machine. It has made three calls on "world" and
 * one on "pair", and is blocked in a fourth on "world". */
void example_record(int rank, shc_record *record);

/* It has then lost rank 3, found rank 2 silent, failed, and exited. */
void example_fail(shc_record *record);

#endif
