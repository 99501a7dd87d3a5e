#include "cli/names.h"

#include <arpa/inet.h>

#include "dataplane/instance.h"
#include "state/saved.h"

/* The config is this process's own, so its pools can be replaced. */
static struct config *take_resolved_config(struct intent *intent)
{
	struct config *config = intent->config;

	for (guint i = 0; config && i < config->pools->len; i++) {
		g_autoptr(Pool) written = config->pools->pdata[i];
		struct pool *resolved = intent_resolve(intent, written->name);

		config->pools->pdata[i] = resolved;
		g_hash_table_replace(config->pools_by_name, resolved->name, resolved);
	}
	return g_steal_pointer(&intent->config);
}

struct names *names_open(const char *state_dir, GError **error)
{
	struct dataplane *dataplane = dataplane_open(state_dir, error);

	if (!dataplane)
		return nullptr;

	g_autoptr(Intent) intent = saved_load(state_dir, nullptr);
	struct names *names =
		NEW(struct names, dataplane, intent ? take_resolved_config(intent) : nullptr,
		    g_hash_table_new(nullptr, nullptr));

	if (names->config)
		EACH_SERVICE(service, names->config)
			g_hash_table_insert(names->services,
					    GSIZE_TO_POINTER(name_hash(service->name)), service);
	return names;
}

void names_free(struct names *names)
{
	g_hash_table_unref(names->services);
	config_unref(names->config);
	dataplane_close(names->dataplane);
	g_free(names);
}

const struct service *service_numbered(const struct names *names, uint32_t slot)
{
	return g_hash_table_lookup(
		names->services,
		GSIZE_TO_POINTER(names->dataplane->root->services[slot % SERVICE_SLOTS]));
}

struct endpoint backend_numbered(const struct names *names, uint32_t backend)
{
	const struct backend_slot *slot =
		&names->dataplane->root->backends[backend % BACKEND_SLOTS];

	return (struct endpoint){ slot->address, ntohs(slot->port) };
}

const char *explain_choice(enum choice choice)
{
	static const char *const reasons[] = {
		[CHOICE_NONE] = "no backend was chosen",
		[CHOICE_RING] = "it owns the flow's position on the ring",
		[CHOICE_SLOT] = "it owns the slot",
		[CHOICE_REMEMBERED] = "the flow is remembered there",
		[CHOICE_NEW_OWNER] = "it is the new owner of a moving arc",
		[CHOICE_OLD_OWNER] = "it is the old owner of a moving arc",
		[CHOICE_SERVER_ID] = "its `quic_id` is in the connection ID",
		[CHOICE_CONNECTION_ID] = "the connection ID is remembered there",
		[CHOICE_NAT_REPLY] = "this is its reply",
		[CHOICE_CLIENT] = "the client is active there",
		[CHOICE_LOAD] = "it has room, and the fewest connections for its weight",
	};

	return reasons[choice < G_N_ELEMENTS(reasons) ? choice : CHOICE_NONE];
}

struct shown show_protocol(uint8_t protocol)
{
	static const char *const names[UINT8_MAX + 1] = { [IPPROTO_TCP] = "tcp",
							  [IPPROTO_UDP] = "udp",
							  [IPPROTO_ICMP] = "icmp",
							  [IPPROTO_ICMPV6] = "icmp6" };

	return names[protocol] ? show("%s", names[protocol]) : show("ip-%u", protocol);
}

struct shown show_wire(const struct address *address, uint16_t port)
{
	return show_endpoint(&(struct endpoint){ *address, ntohs(port) });
}

const struct service *service_named(const struct names *names, const char *name, GError **error)
{
	const struct service *service =
		g_hash_table_lookup(names->services, GSIZE_TO_POINTER(name_hash(name)));

	if (!service)
		fail(error, "there is no service \"%s\"; `ringlb status` lists them", name);
	return service;
}
