/* Has Open MPI carry our variables to ranks on other hosts. */
#ifndef SHC_TOOLS_RUN_FORWARD_H
#define SHC_TOOLS_RUN_FORWARD_H

/* Covers LD_PRELOAD, RUN_VARIABLE and every SHC_ variable, which must all be set by now. It adds
 * to the environment, and to a list of variables that the arguments already give to mpirun. */
void forward_variables(char **command);

#endif
