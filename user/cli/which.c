#include <arpa/inet.h>
#include <netinet/tcp.h>

#include "cli/command.h"
#include "cli/names.h"
#include "dataplane/flows.h"
#include "dataplane/programs.h"

static char *connection_id;

/* Makes the start of a QUIC packet with a short header. */
static bool read_connection_id(struct quic_head *head, GError **error)
{
	head->size = 1 + parse_hex_bytes(connection_id, head->bytes + 1, CONNECTION_ID_MOST, error);
	return head->size > 1;
}

static bool read_flow(char **arguments, struct flow *flow, GError **error)
{
	bool tcp = !g_ascii_strcasecmp(arguments[0], "tcp");
	struct endpoint source, destination;

	if (!tcp && g_ascii_strcasecmp(arguments[0], "udp"))
		return fail(error, "the protocol is tcp or udp, not \"%s\"", arguments[0]);
	if (!endpoint_parse(arguments[1], &source, error) ||
	    !endpoint_parse(arguments[2], &destination, error))
		return false;
	if (!destination.port)
		return fail(error, "the destination \"%s\" needs a port", arguments[2]);
	if (address_family(&source.address) != address_family(&destination.address))
		return fail(error, "the source and the destination are of different families");
	*flow = (struct flow){ source.address,
			       destination.address,
			       .source_port = htons(source.port),
			       .destination_port = htons(destination.port),
			       .protocol = tcp ? IPPROTO_TCP : IPPROTO_UDP,
			       .ipv6 = address_is_ipv6(&source.address) };
	return true;
}

/* nullptr if it has been removed. */
static const struct backend *configured_backend(const struct names *names,
						const struct service *service, uint32_t number)
{
	const struct pool *pool =
		service ? config_pool(names->config, service->pool, nullptr) : nullptr;
	struct endpoint at = backend_numbered(names, number);

	for (uint32_t i = 0; pool && i < pool->backend_count; i++)
		if (endpoint_same(&pool->backends[i].at, &at))
			return &pool->backends[i];
	return nullptr;
}

/* The backend's address as the config writes it, or in standard form if it has been removed. */
static json_t *backend_json(const struct names *names, const struct service *service,
			    uint32_t number)
{
	const struct backend *backend = configured_backend(names, service, number);
	struct endpoint at = backend_numbered(names, number);

	if (number == NO_BACKEND)
		return json_string("no backend");
	return json_string(backend ? backend->address : show_endpoint(&at).text);
}

static json_t *answer_json(const struct names *names, const struct packet *packet)
{
	const struct rule *rule = &names->dataplane->root->rules[packet->rule];
	const struct service *service = service_numbered(names, rule->service);
	uint32_t old = packet->motion & ~MOTION_CONSULT;
	const struct backend *chosen = configured_backend(names, service, packet->backend);
	json_t *json = json_pack(
		"{so ss? ss? ss sI}", "backend", backend_json(names, service, packet->backend),
		"service", service ? service->name : nullptr, "pool",
		service ? service->pool : nullptr, "reason", explain_choice(packet->choice),
		steer_modes[rule->steer].layout == LAYOUT_SLOTS ? "slot" : "position",
		(json_int_t)packet->position);

	if (chosen && chosen->found_by)
		json_object_set_new(json, "dns", json_string(chosen->found_by));
	if (service)
		json_object_set_new(json, "forward", json_string(forward_names[service->forward]));
	if (rule->flags & RULE_PROXY_PROTOCOL)
		json_object_set_new(json, "proxy_protocol", json_true());
	if (chosen && chosen->backup)
		json_object_set_new(json, "backup", json_true());
	if (packet->choice == CHOICE_NEW_OWNER && packet->flow.protocol == IPPROTO_TCP)
		json_object_set_new(json, "older_connections", backend_json(names, service, old));
	if (packet->backend != packet->owner && packet->choice != CHOICE_LOAD)
		json_object_set_new(json, "owner", backend_json(names, service, packet->owner));
	return json;
}

static void print_rate_limit(const json_t *answer)
{
	if (json_get_flag(answer, "rate_limited"))
		say("The source is over the service's `rate_limit` just now, so new connections "
		    "are "
		    "dropped.");
}

static void print_answer(const json_t *answer)
{
	const char *service = json_get_text(answer, "service");

	say("%s for service \"%s\", because %s", json_get_text(answer, "backend"),
	    service ? service : "?", json_get_text(answer, "reason"));
	if (json_get_text(answer, "dns"))
		say("Its address comes from %s.", json_get_text(answer, "dns"));
	if (!g_strcmp0(json_get_text(answer, "forward"), forward_names[FORWARD_DNAT]))
		say("Under dnat it sees the client's address, and must route its replies through "
		    "here.");
	if (json_get_flag(answer, "proxy_protocol"))
		say("The connection starts with a PROXY header.");
	if (json_get_flag(answer, "backup"))
		say("It is a backup, which takes new connections only while no other backend can.");
	if (json_get_text(answer, "older_connections"))
		say("A connection from before the change would still go to %s.",
		    json_get_text(answer, "older_connections"));
	if (json_get_text(answer, "owner"))
		say("The ring now names %s.", json_get_text(answer, "owner"));
	print_rate_limit(answer);
}

static bool is_steered(const struct names *names, const struct packet *packet, const char *to,
		       GError **error)
{
	if (!packet->rule)
		return fail(error,
			    "no service listens on %s for that protocol, so it reaches the host",
			    to);
	if (packet->parse_error && packet->parse_error != DROP_RATE_LIMITED)
		return fail(error, "it is dropped: the source is %s",
			    packet->parse_error == DROP_DENIED ? "in the service's `deny`"
							       : "not in the service's `allow`");
	if (names->dataplane->root->rules[packet->rule].steer == STEER_KEY)
		return fail(
			error,
			"that service steers each request by its key; see `ringlb ring lookup`");
	if (!packet->backend && packet->choice == CHOICE_LOAD)
		return fail(error, "it is refused: every backend is at its `max_connections`");
	if (!packet->backend && names->dataplane->root->rules[packet->rule].steer != STEER_SLOT)
		return fail(error, "it is refused: the service has no backend that is up");
	return packet->backend ||
	       fail(error, "it is dropped: no backend owns slot %u", packet->position);
}

/* Without a source port there is no single answer, so this lists the client's open flows. */
static json_t *answer_for_any_port(const struct names *names, const struct packet *packet,
				   GError **error)
{
	const struct rule *rule = &names->dataplane->root->rules[packet->rule];
	const struct service *service = service_numbered(names, rule->service);
	enum table_kind kind = forward_modes[rule->forward].translates ? TABLE_NAT : TABLE_TRACKED;
	struct flow_table table;

	if (!table_open(names->dataplane, kind, &table, error))
		return nullptr;

	json_t *flows = json_array();

	for (struct table_walk walk = { &table, 0, UINT32_MAX, tick_now() }; table_next(&walk);) {
		struct flow flow = walk.entry.flow;

		flow.source_port = 0;
		if (flow_equal(&flow, &packet->flow) && entry_is_open(&walk.entry, kind, walk.now))
			json_append(flows, "{so si}", "backend",
				    backend_json(names, service, walk.entry.state.backend), "port",
				    ntohs(walk.entry.flow.source_port));
	}
	return json_pack("{sn ss? so}", "backend", "service", service ? service->name : nullptr,
			 "flows", flows);
}

static void print_any_port(const json_t *answer)
{
	const char *service = json_get_text(answer, "service");

	EACH_JSON(flow, json_object_get(answer, "flows"))
		say("%s from port %.0f", json_get_text(flow, "backend"),
		    json_get_number(flow, "port"));
	say("Service \"%s\" steers by flow, so each source port has a backend of its own. Give the "
	    "port to see which.",
	    service ? service : "?");
	print_rate_limit(answer);
}

static bool run(char **arguments, GError **error)
{
	struct inquiry inquiry = { 0 };
	struct packet *packet = &inquiry.packet;

	if (!read_flow(arguments, &packet->flow, error) ||
	    (connection_id && !read_connection_id(&inquiry.quic.head, error)))
		return as_usage(error);
	packet->tcp_flags = packet->flow.protocol == IPPROTO_TCP ? TH_SYN : 0;

	g_autoptr(Names) names = names_open(common.state_dir, error);

	if (!names || !dataplane_ask(names->dataplane, &inquiry, error) ||
	    !is_steered(names, packet, arguments[2], error))
		return false;

	const struct rule *rule = &names->dataplane->root->rules[packet->rule];
	bool by_id = packet->choice == CHOICE_SERVER_ID || packet->choice == CHOICE_CONNECTION_ID;
	bool any_port =
		!packet->flow.source_port && steer_modes[rule->steer].hashes_ports && !by_id;
	g_autoptr(json_t) answer =
		any_port ? answer_for_any_port(names, packet, error) : answer_json(names, packet);

	if (answer && rule->rate_limit)
		json_object_set_new(answer, "rate_limited",
				    json_boolean(packet->parse_error == DROP_RATE_LIMITED));
	return print_result(answer, any_port ? print_any_port : print_answer);
}

COMMAND(command) = {
	.name = "which",
	.arguments = "tcp|udp SOURCE[:PORT] DESTINATION:PORT",
	.summary = "Show where a flow goes; the first word is the backend's address",
	.details = "It runs the balancer's own logic on the live maps, and needs no controller.",
	.group = GROUP_WATCH,
	.reports = true,
	.options = (const GOptionEntry[]){ { "connection-id", 0, 0, G_OPTION_ARG_STRING,
					     &connection_id,
					     "Of an open QUIC connection, for `steer: quic`",
					     "HEX" },
					   { 0 } },
	.run = run,
};
