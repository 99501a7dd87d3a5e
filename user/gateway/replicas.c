#include "gateway/replicas.h"

#include "base/log.h"
#include "gateway/catalog.h"
#include "gateway/upstream_pool.h"

/* Milliseconds. */
enum { ASK_EVERY = 200, ANSWER_LASTS = 1000, LAG_ALLOWED = 1000 };

#define INFO "*3\r\n$4\r\nINFO\r\n$11\r\nreplication\r\n$5\r\nstats\r\n"

/* The number after "\nNAME:", or 0. */
static uint64_t info_number(const char *info, const char *name, unsigned base, size_t digits)
{
	const char *line = strstr(info, name);
	g_autofree char *value = line ? g_strndup(line + strlen(name), digits) : nullptr;

	return value ? g_ascii_strtoull(value, nullptr, base) : 0;
}

static void read_info(struct replication *state, const char *info, int64_t now)
{
	uint64_t history = info_number(info, "\nmaster_replid:", 16, 16);

	state->offset = info_number(info, "\nmaster_repl_offset:", 10, 20);
	state->is_primary = strstr(info, "\nrole:master");
	state->linked = strstr(info, "\nmaster_link_status:up");
	/* MIGRATE keeps its connection for ten seconds after each use. */
	state->migrating = info_number(info, "\nmigrate_cached_sockets:", 10, 20);
	state->answered_at = now;
	if (history != state->history)
		state->required = state->required_next = state->offset;
	state->history = history;
	if (now - state->required_at >= LAG_ALLOWED) {
		state->required = state->required_next;
		state->required_next = state->offset;
		state->required_at = now;
	}
}

static bool leads(const struct node_state *primary, const struct replication *replica)
{
	return primary->member && primary->replication.is_primary &&
	       primary->replication.history == replica->history;
}

static struct node_state *find_primary(const struct routes *routes, struct replication *replica)
{
	for (uint32_t tried = 0; tried < routes->node_count; tried++) {
		if (leads(&routes->nodes[replica->primary], replica))
			return &routes->nodes[replica->primary];
		replica->primary = (replica->primary + 1) % routes->node_count;
	}
	return nullptr;
}

/* While keys migrate, a replica takes those that have left for absent. Only the primary says ASK.
 */
static bool enlist(struct worker *worker, uint16_t number)
{
	struct node_state *node = &worker->routes.nodes[number];
	struct replication *replica = &node->replication;

	if (!node->member || node->known.failed || !replica->linked ||
	    worker->loop.now - replica->answered_at > ANSWER_LASTS)
		return false;

	struct node_state *primary = find_primary(&worker->routes, replica);
	struct replication *shard = primary ? &primary->replication : nullptr;

	if (!shard || shard->migrating || replica->offset < shard->required ||
	    shard->reader_count == MAX_READERS)
		return false;
	shard->readers[shard->reader_count++] = number;
	return true;
}

static void choose_readers(struct worker *worker)
{
	struct routes *routes = &worker->routes;
	uint32_t readable = 0;

	for (uint32_t i = 0; i < routes->node_count; i++)
		routes->nodes[i].replication.reader_count = 0;
	for (uint32_t i = 0; i < routes->node_count; i++)
		readable += routes->nodes[i].replication.readable = enlist(worker, i);
	worker->stats.readable_replicas = readable;
}

static void report_refusal(struct worker *worker, const struct node_state *node, struct text error)
{
	struct text text = token_next(&error).text;

	if (!atomic_exchange(&worker->shared->reported_info_refusal, true))
		log_warning("--read-from needs the gateway's user to have +info, so reads go to "
			    "primaries. %s says: %.*s",
			    show_node(&node->known).text, (int)MIN(text.size, 200), text.data);
}

void replicas_take_reply(struct upstream *upstream, struct text reply)
{
	struct worker *worker = upstream->worker;
	struct node_state *node = upstream_node(upstream);

	if (upstream->lane == LANE_REPLICA) {
		/* Without READONLY, the replica would redirect every read. */
		if (is_error(reply))
			upstream_close(upstream, "it refused READONLY", reply);
	} else if (is_error(reply)) {
		node->replication.linked = false;
		if (!is_unavailable(reply))
			report_refusal(worker, node, reply);
	} else {
		struct text text = token_next(&reply).text;
		g_autofree char *info = g_strndup(text.data, text.size);
		bool first = !node->replication.answered_at;

		read_info(&node->replication, info ?: "", worker->loop.now);
		if (first)
			choose_readers(worker);
	}
}

/* The password file is read each time, so a new password needs no restart. */
static void ask_nodes(struct worker *worker)
{
	g_autoptr(GBytes) auth = credentials_command(&worker->options->credentials, nullptr);

	if (!auth)
		return;

	struct login *login = login_get(worker, bytes_text(auth), false);

	for (uint32_t i = 0; i < worker->routes.node_count; i++) {
		if (!worker->routes.nodes[i].member || worker->routes.nodes[i].known.failed)
			continue;

		struct upstream *upstream = upstream_shared(worker, login, i, LANE_REPLICATION);

		if (!upstream->first || (upstream->greeting && !upstream->first->next))
			upstream_send(upstream, LITERAL(INFO), 1);
	}
	login_release(login);
}

void replicas_review(struct worker *worker)
{
	if (!(worker->read_modes & COMMAND_SPREADS))
		return;
	choose_readers(worker);
	if (worker->loop.now - worker->replicas_asked_at >= ASK_EVERY) {
		worker->replicas_asked_at = worker->loop.now;
		ask_nodes(worker);
	}
}
