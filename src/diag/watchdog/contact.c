/* Addresses, and the directory of contacts. */
#include "diag/watchdog/contact.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/domain.h"
#include "base/error.h"

uint64_t shc_own_network(void)
{
    shc_domain domain = shc_own_domain();
    return shc_hash_word(domain.kernel, domain.network);
}

static struct in6_addr map_address(struct in_addr address)
{
    struct in6_addr mapped = {.s6_addr = {[10] = 0xff, [11] = 0xff}};
    memcpy(&mapped.s6_addr[12], &address, sizeof address);
    return mapped;
}

struct in6_addr shc_loopback(void)
{
    return map_address((struct in_addr){htonl(INADDR_LOOPBACK)});
}

static bool has_address(const shc_contact *contact, const struct in6_addr *address)
{
    for (size_t i = 0; i < contact->address_count; i++) {
        if (memcmp(&contact->addresses[i], address, sizeof *address) == 0) {
            return true;
        }
    }
    return false;
}

static void add_addresses(shc_contact *contact, const struct ifaddrs *list, const char *interface,
                          int family)
{
    for (; list != NULL && contact->address_count < SHC_MOST_ADDRESSES; list = list->ifa_next) {
        bool is_wanted = interface[0] != '\0' ? strcmp(list->ifa_name, interface) == 0
                                              : (list->ifa_flags & IFF_LOOPBACK) == 0;
        if (!is_wanted || (list->ifa_flags & IFF_RUNNING) == 0 || list->ifa_addr == NULL ||
            list->ifa_addr->sa_family != family) {
            continue;
        }
        struct in6_addr address =
            family == AF_INET ? map_address(((struct sockaddr_in *)list->ifa_addr)->sin_addr)
                              : ((struct sockaddr_in6 *)list->ifa_addr)->sin6_addr;
        if (!IN6_IS_ADDR_LINKLOCAL(&address) && !has_address(contact, &address)) {
            contact->addresses[contact->address_count++] = address;
        }
    }
}

shc_status shc_contact_find_addresses(shc_contact *contact, const char *interface)
{
    struct ifaddrs *list;
    if (getifaddrs(&list) != 0) {
        return shc_fail(SHC_ERR_SYSTEM, "cannot list the network interfaces: %s", strerror(errno));
    }
    contact->address_count = 0;
    add_addresses(contact, list, interface, AF_INET);
    add_addresses(contact, list, interface, AF_INET6);
    freeifaddrs(list);
    if (contact->address_count > 0) {
        return SHC_OK;
    }
    return interface[0] != '\0'
               ? shc_fail(SHC_ERR_SYSTEM,
                          "SHC_INTERFACE is \"%s\", which is not an interface that is up and has "
                          "an address",
                          interface)
               : shc_fail(SHC_ERR_SYSTEM, "the host has no IP address but loopback");
}

size_t shc_contact_route(const shc_contact *from, const shc_contact *to,
                         struct in6_addr addresses[SHC_MOST_ADDRESSES], uint16_t *port)
{
    if (from->network == to->network) {
        addresses[0] = shc_loopback();
        *port = to->local_port;
        return *port != 0;
    }
    /* An address that both have, such as that of a container bridge, leads back to ourselves. */
    size_t count = 0;
    for (size_t i = 0; to->port != 0 && i < to->address_count; i++) {
        if (!has_address(from, &to->addresses[i])) {
            addresses[count++] = to->addresses[i];
        }
    }
    *port = to->port;
    return count;
}

void shc_address_format(const struct in6_addr *address, uint16_t port, char *text, size_t capacity)
{
    char digits[INET6_ADDRSTRLEN];
    bool is_v4 = IN6_IS_ADDR_V4MAPPED(address);
    inet_ntop(is_v4 ? AF_INET : AF_INET6, &address->s6_addr[is_v4 ? 12 : 0], digits, sizeof digits);
    if (port == 0) {
        shc_copy_text(text, capacity, digits);
    } else {
        snprintf(text, capacity, is_v4 ? "%s:%u" : "[%s]:%u", digits, port);
    }
}

void shc_contact_address(const shc_contact *contact, char *text, size_t capacity)
{
    text[0] = '\0';
    if (contact->address_count > 0) {
        shc_address_format(contact->addresses, 0, text, capacity);
    }
}

shc_identity shc_contact_identity(const shc_contact *contact)
{
    shc_identity identity = {
        .job = contact->job, .token = contact->token, .host = contact->host, .rank = contact->rank};
    shc_copy_text(identity.host_name, sizeof identity.host_name, contact->host_name);
    shc_contact_address(contact, identity.address, sizeof identity.address);
    return identity;
}

static int by_rank(const void *left, const void *right)
{
    return ((const shc_contact *)left)->rank - ((const shc_contact *)right)->rank;
}

shc_contact *shc_directory_find(const shc_directory *directory, int rank)
{
    shc_contact key = {.rank = rank};
    return directory->count > 0
               ? bsearch(&key, directory->contacts, directory->count, sizeof key, by_rank)
               : NULL;
}

shc_status shc_directory_add(shc_directory *directory, const shc_contact *contacts, size_t count,
                             bool newer)
{
    size_t added = 0;
    for (size_t i = 0; i < count; i++) {
        added += shc_directory_find(directory, contacts[i].rank) == NULL;
    }
    SHC_TRY(shc_reserve(&directory->contacts, &directory->capacity, directory->count + added,
                        sizeof *contacts));
    size_t end = directory->count;
    for (size_t i = 0; i < count; i++) {
        shc_contact *known = shc_directory_find(directory, contacts[i].rank);
        bool has_arrived = known == NULL || contacts[i].born_unix_ns > known->born_unix_ns;
        directory->arrivals += has_arrived;
        if (has_arrived || newer) {
            *(known != NULL ? known : &directory->contacts[end++]) = contacts[i];
        }
    }
    directory->count = end;
    if (added > 0) {
        qsort(directory->contacts, directory->count, sizeof *contacts, by_rank);
    }
    return SHC_OK;
}

bool shc_directory_has_members(const shc_directory *directory, const shc_comm_facts *facts)
{
    for (const shc_run *run = facts->runs; run < facts->runs + facts->run_count; run++) {
        /* Most directories have no gaps, and then one look is enough. */
        size_t last = (size_t)run->first + (size_t)run->stride * (size_t)(run->count - 1);
        bool has_all_to_last =
            last < directory->count && (size_t)directory->contacts[last].rank == last;
        for (int i = 0; !has_all_to_last && i < run->count; i++) {
            if (shc_directory_find(directory, run->first + i * run->stride) == NULL) {
                return false;
            }
        }
    }
    return true;
}
