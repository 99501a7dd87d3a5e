/*
 * XDP programs on interfaces, through libxdp. A program is ours if it has our name. Everything here
 * is silent: what libbpf, libxdp and the kernel have to say goes into the error. Not thread-safe.
 */
#pragma once

#include <bpf/libbpf.h>

#include "config/config.h"

struct attachment {
	enum xdp_choice mode;  /* native or generic */
	bool dispatcher;       /* it runs under libxdp's dispatcher, so others can share the link */
	uint32_t id;	       /* of the program */
	int copies;	       /* more than 1 after a crash in mid-replacement */
	char why_generic[320]; /* set by an attach that tried native mode and was refused */
};

/* One program of an object, loaded once however many interfaces it serves. */
typedef struct attacher attacher;

/* The object must be open and not loaded, and must outlive the attacher. Reuse and fill its maps
 * before it is loaded. */
struct attacher *attacher_new(struct bpf_object *object, const char *name, GError **error);
/* The program stays attached. */
void attacher_free(struct attacher *attacher);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(attacher, attacher_free)

/* Loads the program as it will run: under libxdp's dispatcher if that can hold it, or else alone.
 * attacher_attach() begins with this. */
bool attacher_load(struct attacher *attacher, GError **error);

/*
 * Attaches the program in place of any earlier one of its name, with no gap: both may run for a
 * moment, in either order. An interface keeps the mode that it has, since a change takes a gap.
 * On failure, what was attached before is still attached.
 */
bool attacher_attach(struct attacher *attacher, int ifindex, enum xdp_choice choice,
		     struct attachment *result, GError **error);

/* Refuses, without loading anything, an interface that another program or mode has taken. */
bool attach_check(const char *name, int ifindex, enum xdp_choice choice, GError **error);

/* A descriptor of the newest program of that name on the interface, for the caller to close, or
 * -1. `result` may be nullptr. */
int attach_query(const char *name, int ifindex, struct attachment *result);

/* A descriptor of the program's map of that name, for the caller to close, or -1. */
int attach_find_map(int program, const char *name);

/* Removes every program of that name. Having none, or no such interface, is not an error. */
bool detach_program(const char *name, int ifindex, GError **error);

/* bpf_object__load() for an object that is not attached here, with the same messages. */
bool load_object(struct bpf_object *object, GError **error);
