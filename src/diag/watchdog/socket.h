/* TCP sockets that never block, and that a forked child does not keep: a data loader must not hold
 * its dead parent's connections open. Each returns -1 with errno set if it fails. */
#ifndef SHC_DIAG_SOCKET_H
#define SHC_DIAG_SOCKET_H

#include <netinet/in.h>

/* With NULL, on all addresses. The kernel picks the port. */
int shc_socket_listen(const struct in6_addr *address, uint16_t *port);

/* The socket becomes writable once the outcome is known. */
int shc_socket_connect(const struct in6_addr *address, uint16_t port);

int shc_socket_accept(int listener);

/* -1 is allowed. */
void shc_socket_close(int fd);

#endif
