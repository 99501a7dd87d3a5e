/* Keeps the program on the config's interfaces, as they come and go. */
#pragma once

#include "controller/controller.h"

bool interfaces_adopt(struct controller *controller, GError **error);
/* The link that a name in `interfaces` stands for, or NULL. A link that is renamed keeps its place
 * until another has the name and is up. */
const struct link *interfaces_link(const struct controller *controller, const char *name);
/* Refuses interfaces that are missing, unsuitable or taken. It changes nothing. */
bool interfaces_check(const struct controller *controller, const struct config *config,
		      GError **error);
/* Attaches to each listed interface that exists and lacks this binary's program. */
bool interfaces_attach(struct controller *controller, const struct config *config, GError **error);
/* Returns whether an interface has newly lost the XDP or the tc program. */
bool interfaces_find_lost(struct controller *controller);
/* Attaches or detaches the tc program that NAT needs for backends on this host. */
bool interfaces_restore(struct controller *controller, bool needed, GError **error);
/* Detaches from those that are not listed. With no config: from those that this controller added.
 */
void interfaces_prune(struct controller *controller, const struct config *config);
/* Its number in the root, or INTERFACE_SLOTS. */
uint32_t interface_slot(const struct controller *controller, int ifindex);
