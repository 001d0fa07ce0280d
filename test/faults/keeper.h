/* The parent of one rank of a run. */
#ifndef SHC_TEST_FAULTS_KEEPER_H
#define SHC_TEST_FAULTS_KEEPER_H

#include "faults/board.h"

/* Plays the rank in a child, and stays until all ranks are gone. So mpirun sees no death, and
 * leaves the survivors to the library. Returns an exit status. */
int keeper_run(board *b, int rank);

#endif
