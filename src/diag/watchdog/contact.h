/* How to reach a rank's watchdog. Ranks learn each other's contacts as they create communicators.
 */
#ifndef SHC_DIAG_CONTACT_H
#define SHC_DIAG_CONTACT_H

#include <netinet/in.h>

#include "diag/record.h"

enum {
    SHC_MOST_ADDRESSES = 4
};

typedef struct shc_contact {
    uint64_t job; /* these three are its identity's */
    uint64_t token;
    uint64_t host;
    uint64_t network;      /* equal where loopback is the same */
    uint64_t born_unix_ns; /* a rank that leaves and comes back has a new watchdog */
    uint64_t secret[2];
    int32_t rank;
    uint16_t local_port; /* on loopback; 0 if it has none */
    uint16_t port;       /* at `addresses` */
    uint32_t address_count;
    uint32_t is_wanted; /* in a visit: it is to answer, and not only to pass the visit on */
    struct in6_addr addresses[SHC_MOST_ADDRESSES]; /* IPv4 ones are mapped */
    char host_name[72];
} shc_contact;

SHC_PRIVATE uint64_t shc_own_network(void);

struct in6_addr shc_loopback(void);

/* Fills in the addresses of this host, or of that interface unless it is "". */
shc_status shc_contact_find_addresses(shc_contact *contact, const char *interface);

/* Where `from` should try to reach `to`. Returns how many addresses that is. */
size_t shc_contact_route(const shc_contact *from, const shc_contact *to,
                         struct in6_addr addresses[SHC_MOST_ADDRESSES], uint16_t *port);

/* Such as "198.18.0.3:40211", or with port 0 the address alone. */
void shc_address_format(const struct in6_addr *address, uint16_t port, char *text, size_t capacity);

/* Its first address, or "". */
void shc_contact_address(const shc_contact *contact, char *text, size_t capacity);

/* All that it says of who its rank is. */
shc_identity shc_contact_identity(const shc_contact *contact);

/* All the ranks that one knows of, by rank. It starts as zeros, and its owner frees `contacts`. */
typedef struct shc_directory {
    shc_contact *contacts;
    size_t count;
    size_t capacity;
    uint64_t arrivals; /* of watchdogs that it did not know */
} shc_directory;

shc_contact *shc_directory_find(const shc_directory *directory, int rank);

/* Adds contacts of different ranks. One that is there already stays, unless they are `newer`, or
 * the rank has a later watchdog. */
shc_status shc_directory_add(shc_directory *directory, const shc_contact *contacts, size_t count,
                             bool newer);

bool shc_directory_has_members(const shc_directory *directory, const shc_comm_facts *facts);

#endif
