/* Loads the balancer's programs on an instance's maps, and attaches or runs them. */
#pragma once

#include "dataplane/attach.h"
#include "dataplane/instance.h"

/* The instance whose program is on that interface, or 0. */
uint64_t instance_on(int ifindex);
/* Refuses an interface that is taken by another program, or by another instance. */
bool balancer_can_attach(uint64_t instance, int ifindex, enum xdp_choice choice, GError **error);
/* Whether the kernel accepts the program. Nothing is attached. */
bool balancer_verify(const struct dataplane *dataplane, GError **error);
/* Replaces the instance's earlier program with no gap. `slot` is the interface's number in the
 * root. */
bool balancer_attach(const struct dataplane *dataplane, int ifindex, uint32_t slot, bool is_veth,
		     enum xdp_choice choice, struct attachment *result, GError **error);
bool balancer_detach(int ifindex, GError **error);
/* From every interface of this namespace. Adds their names to `names`. */
bool balancer_detach_all(uint64_t instance, GPtrArray *names, GError **error);

/* The tc program that NAT needs for a backend on this host. */
bool restorer_attach(const struct dataplane *dataplane, int ifindex, GError **error);
bool restorer_is_attached(int ifindex);
void restorer_detach(int ifindex);

/* Fills in what the live root would do with the packet's flow. */
bool dataplane_ask(const struct dataplane *dataplane, struct inquiry *inquiry, GError **error);

/* A descriptor of one of the object's programs, loaded on the instance's maps, or -1. */
int load_program(const struct dataplane *dataplane, const char *name, GError **error);
