/* Figures that Linux keeps about this host and this process. Each is NAN if it cannot be read. */
#ifndef SHC_TOOLS_BENCH_HOST_H
#define SHC_TOOLS_BENCH_HOST_H

#define HOST_INTERFACES "/proc/net/dev"

/* What all interfaces but loopback have sent, by a file in the form of HOST_INTERFACES. */
double host_sent_bytes(const char *path);

/* What can be allocated without swapping, and within a container's limit. */
double host_available_bytes(void);

/* This process's resident memory, with each shared page divided among those that map it. */
double host_proportional_bytes(void);

#endif
