/* Reads about another process in /proc. */
#ifndef SHC_TOOLS_RUN_PROCESS_H
#define SHC_TOOLS_RUN_PROCESS_H

#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

/* One of its files, or NULL. */
FILE *process_open(pid_t pid, const char *name);

/* The number in a row of its `status`, such as "PPid:". 0 if it cannot be read. */
uint64_t process_number(pid_t pid, const char *row, int base);

#endif
