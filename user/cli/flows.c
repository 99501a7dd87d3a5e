#include "dataplane/flows.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "activity.h"
#include "cli/command.h"
#include "cli/names.h"
#include "cli/sheet.h"
#include "config/validate.h"
#include "nat_entry.h"

static struct {
	const char *client, *backend, *service;
	gboolean kill;
} options;

struct match {
	bool given;
	struct prefix prefix;
	uint16_t port; /* 0: any */
};

struct listing {
	struct match client, backend;
	const struct service *service; /* or nullptr, for all */
	const struct root *root;       /* a copy: the live one may change while we print */
	const struct config *config;   /* or nullptr */
	GHashTable *labels;	       /* by service: its name as it is printed */
	int width;
	uint64_t count;
};

struct flow_row {
	const char *table, *protocol, *state, *service;
	struct shown client, vip, backend, source;
	uint64_t expires_in;
};

static bool read_match(const char *text, struct match *match, GError **error)
{
	struct endpoint at;

	match->given = text;
	if (!text)
		return true;
	if (strchr(text, '/'))
		return prefix_parse(text, &match->prefix, error);
	if (!endpoint_parse(text, &at, error))
		return false;
	*match = (struct match){ true, { at.address, 128 }, at.port };
	return true;
}

static bool matches(const struct match *match, const struct address *address, uint16_t port)
{
	return !match->given ||
	       ((!match->port || match->port == port) && prefix_contains(&match->prefix, address));
}

static void label_services(struct listing *listing)
{
	EACH_SERVICE(service, listing->config) {
		g_autoptr(json_t) name = json_text(service->name);

		g_hash_table_insert(listing->labels, service,
				    common.json ? json_dumps(name, JSON_ENCODE_ANY)
						: printable(service->name, -1));
		EACH_OF(listener, service->listeners, service->listener_count)
			if (address_is_ipv6(&listener->address))
				listing->width = strlen("[2001:db8:1234:5678::1]:65535");
	}
}

static void print_words(const struct listing *listing, const struct flow_row *row)
{
	int width = listing->width;
	const struct column columns[] = { { "proto", true, .width = 5 },
					  { "client", true, .width = width },
					  { "vip", true, .width = width },
					  { "backend", true, .width = width },
					  { "nat source", true, .width = width },
					  { "state", true, .width = 11 },
					  { "expires", .width = 7 },
					  { "service", true },
					  { 0 } };

	if (!listing->count)
		print_row(columns, nullptr);
	print_row(columns, CELLS(row->protocol, row->client.text, row->vip.text, row->backend.text,
				 row->source.text[0] ? row->source.text : "-", row->state,
				 show("%" PRIu64 "s", row->expires_in).text,
				 row->service ? row->service : "-"));
}

/* Written by hand, since building a million JSON objects is slow. Only the service's name could
 * need escaping, and label_services() has done that. */
static void print_object(const struct listing *listing, const struct flow_row *row)
{
	const char *quote = row->source.text[0] ? "\"" : "";

	printf("%s\n{\"table\": \"%s\", \"protocol\": \"%s\", \"client\": \"%s\", \"vip\": \"%s\", "
	       "\"backend\": \"%s\", \"nat_source\": %s%s%s, \"state\": \"%s\", \"expires_in\": "
	       "%" PRIu64 ", \"service\": %s}",
	       listing->count ? "," : "", row->table, row->protocol, row->client.text,
	       row->vip.text, row->backend.text, quote, *quote ? row->source.text : "null", quote,
	       row->state, row->expires_in, row->service ? row->service : "null");
}

/* Returns whether the flow was open. A busy one's packets change its entry a few times a second. */
static bool kill_flow(struct table_walk *walk, enum table_kind kind)
{
	do {
		if (walk->entry.flow.protocol == IPPROTO_TCP &&
		    entry_closed(walk->entry.state.flags))
			return false;
		if (table_kill(walk, kind))
			return true;
	} while (table_refresh(walk));
	return false;
}

static void list_entry(struct listing *listing, enum table_kind kind, struct table_walk *walk)
{
	const struct entry *entry = &walk->entry;
	const struct flow *flow = &entry->flow;
	const struct backend_slot *backend = &listing->root->backends[entry->state.backend];

	/* A backend that our copy of the root lacks was added after the listing began. */
	if (is_client_key(flow) || !(backend->flags & BACKEND_USED) ||
	    !matches(&listing->client, &flow->source, ntohs(flow->source_port)) ||
	    !matches(&listing->backend, &backend->address, ntohs(backend_port(backend, flow))))
		return;

	uint16_t port = ntohs(flow->destination_port);
	struct listener at = { flow->destination, port, port, flow->protocol };
	const struct service *service =
		listing->config ? config_claimant(listing->config, &at) : nullptr;

	if ((listing->service && service != listing->service) ||
	    (options.kill && !kill_flow(walk, kind)))
		return;

	struct shown protocol = show_protocol(flow->protocol);
	struct flow_row row = { kind == TABLE_NAT ? "nat" : "tracked",
				protocol.text,
				entry_phase(entry),
				g_hash_table_lookup(listing->labels, service),
				show_wire(&flow->source, flow->source_port),
				show_wire(&flow->destination, flow->destination_port),
				show_wire(&backend->address, backend->port),
				.expires_in = llround(
					ticks_to_seconds(entry->state.deadline - walk->now)) };

	if (kind == TABLE_NAT)
		row.source = show_wire(entry->source == CLIENT_AS_SOURCE
					       ? &entry->flow.source
					       : &listing->root->nat.sources[entry->source],
				       entry->port);
	(common.json ? print_object : print_words)(listing, &row);
	listing->count++;
}

static void list_tables(struct listing *listing, const struct flow_table *tables)
{
	fputs(common.json ? "{\"flows\": [" : "", stdout);
	for (enum table_kind kind = 0; kind < TABLE_KINDS; kind++)
		for (struct table_walk walk = { &tables[kind], 0, UINT32_MAX, tick_now() };
		     table_next(&walk);)
			list_entry(listing, kind, &walk);
	fputs(common.json ? "\n]}\n" : "", stdout);
	if (!common.json && listing->count && options.kill)
		fprintf(stderr, "Flows ended: %" PRIu64 ".\n", listing->count);
	if (!common.json && !listing->count)
		fputs("No flows. The balancer remembers only those under `nat`, and those on a "
		      "part of a ring that is moving; `ringlb which` tells where any other goes.\n",
		      stderr);
}

static bool list(struct listing *listing, const struct names *names, GError **error)
{
	g_autofree struct root *root = g_memdup2(names->dataplane->root, sizeof(*root));
	g_autoptr(GHashTable) labels = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
	struct flow_table tables[TABLE_KINDS] = { 0 };

	listing->root = root;
	listing->labels = labels;
	listing->config = names->config;
	for (enum table_kind kind = 0; kind < TABLE_KINDS; kind++)
		if (!table_open(names->dataplane, kind, &tables[kind], error))
			return false;
	if (listing->config)
		label_services(listing);
	list_tables(listing, tables);
	return true;
}

static bool run(char **arguments, GError **error)
{
	struct listing listing = { .width = strlen("255.255.255.255:65535") };

	if (!read_match(options.client, &listing.client, error) ||
	    !read_match(options.backend, &listing.backend, error))
		return as_usage(error);

	g_autoptr(Names) names = names_open(common.state_dir, error);

	if (names && options.service)
		listing.service = service_named(names, options.service, error);
	return names && !*error && list(&listing, names, error);
}

/* clang-format off */
static const GOptionEntry entries[] = {
	{ "client", 0, 0, G_OPTION_ARG_STRING, &options.client,
	  "Only from this address, address and port, or prefix", "ADDRESS" },
	{ "backend", 0, 0, G_OPTION_ARG_STRING, &options.backend,
	  "Only to this address, address and port, or prefix", "ADDRESS" },
	{ "service", 0, 0, G_OPTION_ARG_FILENAME, &options.service, "Only this service's", "NAME" },
	{ "kill", 0, 0, G_OPTION_ARG_NONE, &options.kill, "End the open flows that it lists" },
	{ 0 },
};
/* clang-format on */

COMMAND(command) = {
	.name = "flows",
	.summary = "List the flows that the balancer remembers",
	.details = "Those are all flows under `nat`, and other flows while their part of a ring is "
		   "moving. It needs no controller.",
	.group = GROUP_WATCH,
	.reports = true,
	.options = entries,
	.run = run,
};
