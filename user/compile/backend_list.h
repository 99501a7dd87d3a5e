/* Backends by number, with their health. The compiler is given such a list, and each snapshot has
 * one. A list is a GArray of struct backend_entry; number 0 is nobody. */
#pragma once

#include "base/endpoint.h"
#include "root.h"

struct backend_entry {
	struct endpoint at;
	uint64_t pool;		  /* name_hash() of its pool's name */
	uint8_t effective_weight; /* how much of its share it may take, up to WEIGHT_FULL */
	bool used;		  /* else the number is free */
	bool configured; /* on a ring of the config in force, or of one that is being left */
	bool from_file;	 /* it was read from a published file, and the kernel does not have it */
	bool down;
	bool udp_closed; /* see backends/udp_watch.h */
	bool dead;	 /* down, and nothing at all answers at its address */
};

/* With `count` free numbers. */
GArray *backend_list_new(uint32_t count);

/* Any number will do: one past the end reads as free. */
static inline const struct backend_entry *backend_list_at(const GArray *list, uint32_t id)
{
	return &g_array_index(list, struct backend_entry, id < list->len ? id : NO_BACKEND);
}

/* Finds the backends of a list by address, and gives numbers to new ones. */
typedef struct numbering {
	GArray *list;
	GHashTable *index; /* made when it is first needed */
	uint32_t lowest_free;
} Numbering;

void numbering_clear(struct numbering *numbering);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Numbering, numbering_clear)

/* NO_BACKEND if it is not in the list. */
uint32_t numbering_find(struct numbering *numbering, const char *pool, const struct endpoint *at);
/* Adds it, as healthy, if it is not. NO_BACKEND if no number is free. */
uint32_t numbering_obtain(struct numbering *numbering, const char *pool, const struct endpoint *at,
			  GError **error);
