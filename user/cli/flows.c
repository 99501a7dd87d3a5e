#include "dataplane/flows.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "cli/names.h"
#include "cli/remote.h"

static struct {
	const char *client, *backend, *service;
} options;

struct match {
	bool given;
	struct prefix prefix;
	uint16_t port; /* 0: any */
};

/* A listener, and its service's name in the form that is printed. */
struct named_listener {
	struct listener at;
	const struct service *service;
	const char *label;
};

struct listing {
	struct match client, backend;
	const struct service *service; /* or NULL, for all */
	const struct root *root;       /* a copy, since a pager can outlast many swaps */
	GArray *listeners;	       /* sorted */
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

/* Listeners never overlap, so one that overlaps a port is the one that has it. */
static int compare_listeners(const void *first, const void *second)
{
	const struct listener *a = first, *b = second;
	int order = address_compare(&a->address, &b->address);

	if (order || a->protocol != b->protocol)
		return order ? order : a->protocol - b->protocol;
	return (a->first > b->last) - (a->last < b->first);
}

static char *label_of(const char *name)
{
	g_autoptr(json_t) text = json_text(name);

	return common.json ? json_dumps(text, JSON_ENCODE_ANY) : printable(name, -1);
}

static void find_listeners(struct listing *listing, const struct config *config, GPtrArray *labels)
{
	for (guint i = 0; config && i < config->services->len; i++) {
		const struct service *service = config->services->pdata[i];
		struct named_listener listener = { .service = service,
						   .label = label_of(service->name) };

		g_ptr_array_add(labels, (char *)listener.label);
		for (uint32_t j = 0; j < service->listener_count; j++) {
			listener.at = service->listeners[j];
			g_array_append_val(listing->listeners, listener);
			if (address_is_ipv6(&listener.at.address))
				listing->width = strlen("[2001:db8:1234:5678::1]:65535");
		}
	}
	g_array_sort(listing->listeners, compare_listeners);
}

static const struct named_listener *listener_of(const struct listing *listing,
						const struct flow *flow)
{
	uint16_t port = ntohs(flow->destination_port);
	struct listener key = { flow->destination, port, port, flow->protocol };
	guint index;

	return g_array_binary_search(listing->listeners, &key, compare_listeners, &index)
		       ? &g_array_index(listing->listeners, struct named_listener, index)
		       : NULL;
}

static void print_line(int width, const char *protocol, const char *client, const char *vip,
		       const char *backend, const char *source, const char *state,
		       const char *expires, const char *service)
{
	printf("%-5s %-*s %-*s %-*s %-*s %-11s %7s %s\n", protocol, width, client, width, vip,
	       width, backend, width, source, state, expires, service);
}

static void print_words(const struct listing *listing, const struct flow_row *row)
{
	char expires[24];

	if (!listing->count)
		print_line(listing->width, "proto", "client", "vip", "backend", "nat source",
			   "state", "expires", "service");
	snprintf(expires, sizeof(expires), "%" PRIu64 "s", row->expires_in);
	print_line(listing->width, row->protocol, row->client.text, row->vip.text,
		   row->backend.text, row->source.text[0] ? row->source.text : "-", row->state,
		   expires, row->service ? row->service : "-");
}

/* A million objects are too many to build. The one text of the user's is already JSON. */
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

static struct shown show_wire(const struct address *address, __be16 port)
{
	return show_endpoint(&(struct endpoint){ *address, ntohs(port) });
}

static void list_entry(struct listing *listing, enum table_kind kind, const struct table_walk *walk)
{
	const struct entry *entry = &walk->entry;
	const struct flow *flow = &entry->flow;
	const struct backend_slot *backend = &listing->root->backends[entry->state.backend];

	/* A backend that the copy lacks has come since the listing began. */
	if (!(backend->flags & BACKEND_USED) ||
	    !matches(&listing->client, &flow->source, ntohs(flow->source_port)) ||
	    !matches(&listing->backend, &backend->address,
		     ntohs(backend->port ? backend->port : flow->destination_port)))
		return;

	const struct named_listener *listener = listener_of(listing, flow);

	if (listing->service && (!listener || listener->service != listing->service))
		return;

	struct shown protocol = show_protocol(flow->protocol);
	struct flow_row row = { kind == TABLE_NAT ? "nat" : "tracked",
				protocol.text,
				entry_phase(entry),
				listener ? listener->label : NULL,
				show_wire(&flow->source, flow->source_port),
				show_wire(&flow->destination, flow->destination_port),
				show_wire(&backend->address, backend->port),
				.expires_in = llround(
					ticks_to_seconds(entry->state.deadline - walk->now)) };

	if (kind == TABLE_NAT)
		row.source = show_wire(&listing->root->nat.sources[entry->source], entry->port);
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
	if (!common.json && !listing->count)
		fputs("No flows. The balancer remembers only those under `nat`, and those on a "
		      "part "
		      "of a ring that is moving; `ringlb which` tells where any other goes.\n",
		      stderr);
}

static bool list(struct listing *listing, const struct names *names, GError **error)
{
	g_autofree struct root *root = g_memdup2(names->dataplane->root, sizeof(*root));
	g_autoptr(GArray) listeners = g_array_new(false, false, sizeof(struct named_listener));
	g_autoptr(GPtrArray) labels = g_ptr_array_new_with_free_func(g_free);
	struct flow_table tables[TABLE_KINDS] = { 0 };
	bool opened = true;

	listing->root = root;
	listing->listeners = listeners;
	for (enum table_kind kind = 0; kind < TABLE_KINDS && opened; kind++)
		opened = table_open(names->dataplane, kind, &tables[kind], error);
	find_listeners(listing, names->intent ? names->intent->config : NULL, labels);
	if (opened)
		list_tables(listing, tables);
	return opened;
}

static int run(char **arguments)
{
	struct listing listing = { .width = strlen("255.255.255.255:65535") };
	g_autoptr(GError) error = NULL;

	if (!read_match(options.client, &listing.client, &error) ||
	    !read_match(options.backend, &listing.backend, &error))
		return report_usage("%s", error->message);

	g_autoptr(Names) names = names_open(common.state_dir, &error);

	if (names && options.service)
		listing.service = service_named(names, options.service, &error);
	return names && !error && list(&listing, names, &error) ? EXIT_DONE : report_error(error);
}

/* clang-format off */
static const GOptionEntry entries[] = {
	{ "client", 0, 0, G_OPTION_ARG_STRING, &options.client,
	  "Only from this address, address and port, or prefix", "ADDRESS" },
	{ "backend", 0, 0, G_OPTION_ARG_STRING, &options.backend,
	  "Only to this address, address and port, or prefix", "ADDRESS" },
	{ "service", 0, 0, G_OPTION_ARG_FILENAME, &options.service, "Only this service's", "NAME" },
	{ 0 },
};
/* clang-format on */

static const struct command command = {
	.name = "flows",
	.summary = "List the flows that the balancer remembers",
	.details = "Those are all flows under `nat`, and other flows while their part of a ring is "
		   "moving. It needs no controller.",
	.group = GROUP_WATCH,
	.reports = true,
	.options = entries,
	.run = run,
};
COMMAND(command);
