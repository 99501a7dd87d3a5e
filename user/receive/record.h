/*
 * What `receive` was asked for in this network namespace, and what it changed there. A change is
 * recorded before it is made, so that it can be undone after a crash. The changes last only as long
 * as the namespace, so the file is named after that and after the boot.
 */
#pragma once

#include "base/json.h"

/* The one setting that is recorded for each device. */
#define RP_FILTER_OF "net/ipv4/conf/%s/rp_filter"

typedef struct {
	json_t *root;
	json_t *requests;  /* interface: {vips, from, gue_port, xdp, devices, loopbacks, first_name}
			    */
	json_t *addresses; /* each that we added, as VIP on lo or VIP%INDEX on a VRF: true */
	json_t *settings;  /* each sysctl that we changed: {was, set} */
	json_t *qdiscs;	   /* each device on which we made one: true */
	char *folder, *boot, *path;
	int lock;
} receive_record;

bool receive_record_has_folder(const char *state_dir);
/* Holds a lock until closed. Links that were renamed since the last save get their new names. The
 * record must be zeroed, and closed even on failure. */
bool receive_record_open(receive_record *record, const char *state_dir, GError **error);
/* Atomic. An empty record leaves no file. */
bool receive_record_save(const receive_record *record, GError **error);
void receive_record_close(receive_record *record);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(receive_record, receive_record_close)

/* One list of one request, as the keys of an object. nullptr if there is no such request. */
static inline json_t *receive_recorded(const receive_record *record, const char *interface,
				       const char *list)
{
	return json_object_get(json_object_get(record->requests, interface), list);
}

/* The name that a request's interface had when it was first set up. */
static inline const char *receive_first_name(const json_t *request, const char *interface)
{
	const char *name = json_string_value(json_object_get(request, "first_name"));

	return name ? name : interface;
}

static inline bool receive_unwraps(const json_t *request)
{
	return json_object_size(json_object_get(request, "from"));
}
