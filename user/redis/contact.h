/* Connections that ask Redis nodes for their view of the cluster: one for each address, with one
 * question in flight at most. */
#pragma once

#include <event2/event.h>

#include "redis/census.h"
#include "redis/credentials.h"

/* Why a contact was lost: no reply, a temporary error, or an error that an operator must fix.
 */
enum loss { LOSS_SILENCE, LOSS_NOT_READY, LOSS_REFUSAL };

struct contact {
	struct endpoint at;
	enum reach reach;
	char id[NODE_ID_SIZE]; /* of the node that answers */
	enum endpoint_type endpoint_type;

	struct contacts *contacts;
	struct connection *connection; /* nullptr when closed */
	bool waiting, wanted;
	int64_t asked_at, settings_at;
};

struct contacts {
	struct event_base *base;
	struct credentials credentials;
	/* Takes a reply to CLUSTER NODES, and returns the ID of its sender. */
	const char *(*on_view)(const struct contact *contact, const char *view, void *context,
			       GError **error);
	void (*on_lost)(const struct contact *contact, enum loss loss, const char *reason,
			void *context);
	void *context;
	GHashTable *by_endpoint;
};

/* Copies `settings`, whose `by_endpoint` is left out. */
struct contacts *contacts_new(const struct contacts *settings);
void contacts_free(struct contacts *contacts);

/* nullptr if there is none for that address. */
struct contact *contacts_find(const struct contacts *contacts, const struct endpoint *at);
/* The contact for an address, kept past the next contacts_review(). It dials only when asked. */
struct contact *contacts_want(struct contacts *contacts, const struct endpoint *at);
/* Gives up on late answers, and closes the contacts that were not wanted since the last call. */
void contacts_review(struct contacts *contacts);
bool contacts_any(const struct contacts *contacts, enum reach reach);

/* Does nothing while an earlier question is open. `names` are the node's, for TLS. */
void contact_ask(struct contact *contact, const char *const *names);
