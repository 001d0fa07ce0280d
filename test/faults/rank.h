/* One rank of a run. */
#ifndef SHC_TEST_FAULTS_RANK_H
#define SHC_TEST_FAULTS_RANK_H

#include "faults/board.h"

void rank_play(board *b, int rank);

#endif
