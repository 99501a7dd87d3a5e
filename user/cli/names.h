/* Puts the kernel's numbers into words, for commands that read its maps themselves. */
#pragma once

#include "config/config.h"
#include "dataplane/maps.h"

struct names {
	struct dataplane *dataplane;
	struct config *config; /* with addresses for DNS names; nullptr if it cannot be read */
	GHashTable *services;  /* by name_hash() */
};

/* Needs no controller. */
struct names *names_open(const char *state_dir, GError **error);
void names_free(struct names *names);
typedef struct names Names;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Names, names_free)

/* By the number of its counters. nullptr if the saved config does not have it. */
const struct service *service_numbered(const struct names *names, uint32_t slot);
struct endpoint backend_numbered(const struct names *names, uint32_t backend);
/* Why a packet goes where it does, such as "it owns that position on the ring". */
const char *explain_choice(enum choice choice);
/* "tcp", "udp", "icmp", "icmp6", or a number, as in "ip-47". */
struct shown show_protocol(uint8_t protocol);
/* With a port in network byte order. */
struct shown show_wire(const struct address *address, uint16_t port);
const struct service *service_named(const struct names *names, const char *name, GError **error);
