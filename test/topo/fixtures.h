/* Machines and placements for tests. A failure in any of these fails the test. */
#ifndef SHC_TEST_TOPO_FIXTURES_H
#define SHC_TEST_TOPO_FIXTURES_H

#include "topo/layout.h"

/* The text of made-up.xml: 2 NUMA nodes, each with 2 PCI switches, each with 2 GPUs and a NIC.
 * Even CPUs are in node 0 and odd ones in node 1. There is one copy, and each call resets it. */
char *made_up_xml(void);

/* Edits of that text. An object is named by text that only its opening tag has. */
void xml_replace_all(char *xml, const char *old, const char *replacement);
void xml_remove(char *xml, const char *object);
void xml_move_before(char *xml, const char *object, const char *sibling);

/* Returns what shc_machine_load() makes of a file that holds `xml`. */
shc_status try_machine(const char *xml, shc_machine **machine);
shc_machine *load_machine(const char *xml);

/* `hosts`, as shc_layout_place() reads it, made of the machine that `xml` describes. */
shc_placement *place_on(const char *xml, const char *hosts, shc_rank_mapping mapping);

/* Unequal hosts of one name, with shuffled ranks, and random NUMA nodes, GPUs and NICs. */
shc_placement *random_placement(uint64_t seed, int most_hosts, int most_local);

/* The next of a seeded sequence, in 0 .. bound - 1. */
int random_below(uint64_t *state, int bound);

/* How many random cases to run: more with CHECK_FULL=1. */
int random_cases(int usual);

#endif
