/* Keeps the program on the config's interfaces, as they come and go. */
#pragma once

#include "dataplane/attach.h"
#include "dataplane/maps.h"
#include "net/network.h"

/* An interface that has, or is getting, our program. */
struct attached_interface {
	int ifindex; /* 0: the slot is free */
	char name[IF_NAMESIZE];
	char listed_as[LINK_NAME_SIZE]; /* in `interfaces`; it outlasts a renaming of the link */
	struct attachment attachment;
	uint32_t outermost; /* the ID of the program or dispatcher, when it last had ours */
	bool adopted;	    /* it was forwarding before this controller started */
	bool current;	    /* it runs this binary's program */
	bool lost;	    /* somebody removed the program, and it is not back yet */
	bool restores;	    /* it has the tc program that sees what the host sends */
};

struct interfaces {
	const struct dataplane *dataplane;
	struct network *network;
	struct attached_interface slots[INTERFACE_SLOTS]; /* numbered as in the root */
};

#define EACH_INTERFACE(interface, interfaces)                                                      \
	for (__auto_type interface = (interfaces)->slots;                                          \
	     interface < (interfaces)->slots + INTERFACE_SLOTS; interface++)                       \
		if (interface->ifindex)

/* Starts with those of the live root that have the program. `saved` is the config that they were
 * attached for, or nullptr. */
void interfaces_init(struct interfaces *interfaces, const struct dataplane *dataplane,
		     struct network *network, const struct config *saved);

/* The link that a name in `interfaces` stands for, or nullptr. A link that is renamed keeps its
 * place until another has the name and is up. */
const struct link *interfaces_link(const struct interfaces *interfaces, const char *name);
/* Its number in the root, or INTERFACE_SLOTS. */
uint32_t interface_slot(const struct interfaces *interfaces, int ifindex);
bool interfaces_any_up(const struct interfaces *interfaces);

/* Refuses one of the config's interfaces if it is missing, unsuitable or taken. `in_force` may be
 * nullptr. It changes nothing. */
bool interface_check(const struct interfaces *interfaces, const struct config *in_force,
		     const struct config *config, char **name, GError **error);
/* Attaches to each listed interface that exists and lacks this binary's program. */
bool interfaces_attach(struct interfaces *interfaces, const struct config *config, GError **error);
/* Returns whether an interface has newly lost the XDP or the tc program. */
bool interfaces_find_lost(struct interfaces *interfaces);
/* Attaches or detaches the tc program that NAT needs for backends on this host. */
bool interfaces_restore(struct interfaces *interfaces, bool needed, GError **error);
/* Detaches from those that are not listed. With no config: from those that were not adopted. */
void interfaces_prune(struct interfaces *interfaces, const struct config *config);
