#include "gateway/script.h"

#include "gateway/fanout.h"
#include "gateway/fence.h"
#include "gateway/forward.h"

enum { STALLED_AFTER = 100 }; /* milliseconds */
enum { MAX_SCRIPTS_PER_UPSTREAM = 4096 };

#define NOSCRIPT "-NOSCRIPT No matching script"

/* The start of one command on the wire. */
struct command_head {
	int64_t count;
	struct text name, first_argument;
	struct text rest; /* what follows that argument, on the wire */
};

static bool next_command(struct text *wire, struct command_head *head)
{
	*head = (struct command_head){ token_next(wire).number };
	if (!head->count)
		return false;
	head->name = token_next(wire).text;
	if (head->count > 1)
		head->first_argument = token_next(wire).text;
	head->rest = *wire;
	for (int64_t i = 2; i < head->count; i++)
		token_next(wire);
	return true;
}

static bool is_eval(struct text name)
{
	return text_is(name, "eval") || text_is(name, "eval_ro");
}

static bool is_evalsha(struct text name)
{
	return text_is(name, "evalsha") || text_is(name, "evalsha_ro");
}

static struct script_cache *cache_of(const struct redis_request *request)
{
	return request->client->worker->shared->scripts;
}

/* Since when the lane has waited for some node, or INT64_MAX if it is idle. */
static int64_t waiting_since(const struct client *client, enum lane lane)
{
	int64_t since = INT64_MAX;

	for (uint32_t node = 0; node < client->worker->routes.node_count; node++) {
		const struct upstream *upstream = upstream_if_open(client->login, node, lane);

		if (upstream && upstream->first)
			since = MIN(since, upstream->active_at);
	}
	return since;
}

/* An idle lane, or else the one that is least likely to be stuck behind a long script. Every node
 * counts, since the client's next commands follow in the same lane. */
static enum lane quietest_lane(const struct client *client)
{
	enum lane best = LANE_FIRST_SCRIPT;
	int64_t latest = INT64_MIN;

	for (enum lane lane = best; lane <= LANE_LAST_SCRIPT && latest != INT64_MAX; lane++) {
		int64_t since = waiting_since(client, lane);

		if (since >= latest) {
			latest = since;
			best = lane;
		}
	}
	return best;
}

bool script_take_lane(struct client *client, uint16_t slot, uint32_t flags)
{
	const struct worker *worker = client->worker;
	uint16_t node = slot == NO_SLOT ? routes_pick(&worker->routes, NO_NODE, worker->loop.now)
					: worker->routes.owners[slot];

	if (!client->first) {
		client->lane = quietest_lane(client);
		client->sent_script = false;
	} else if (client->lane != LANE_DEDICATED) {
		const struct upstream *upstream =
			upstream_if_open(client->login, node, client->lane);

		if (client->lane == LANE_PLAIN ||
		    (upstream && upstream->first &&
		     worker->loop.now - upstream->active_at > STALLED_AFTER))
			return false;
	}
	/* The script that it names may be in flight, and is remembered only with its reply. */
	if (client->sent_script && flags & COMMAND_NAMES_SCRIPT)
		return false;
	client->sent_script |= !!(flags & COMMAND_SENDS_SCRIPT);
	return true;
}

/* An upstream's set of scripts holds the start of each digest, offset so that a flush outdates it.
 */
static void *mark_for(const struct script_cache *cache, struct text digest)
{
	size_t mark = 0;

	for (size_t i = 0; i < MIN(digest.size, 2 * sizeof(mark)); i++)
		mark = mark << 4 | (g_ascii_xdigit_value(digest.data[i]) & 0xf);
	return GSIZE_TO_POINTER(mark + script_cache_flushes(cache));
}

/* Waiting for NOSCRIPT would be too late: by then, the commands behind the EVALSHA have run. */
static void preload(struct upstream *upstream, struct text digest)
{
	struct script_cache *cache = upstream->worker->shared->scripts;
	void *mark = mark_for(cache, digest);

	if (upstream->scripts && g_hash_table_contains(upstream->scripts, mark))
		return;

	g_autoptr(GBytes) script = script_cache_find(cache, digest);
	struct buffer command = { 0 };

	if (!script)
		return;
	if (!upstream->scripts)
		upstream->scripts = g_hash_table_new(nullptr, nullptr);
	if (g_hash_table_size(upstream->scripts) == MAX_SCRIPTS_PER_UPSTREAM)
		g_hash_table_remove_all(upstream->scripts);
	g_hash_table_add(upstream->scripts, mark);
	put_raw(&command, "*3\r\n$6\r\nSCRIPT\r\n$4\r\nLOAD\r\n");
	put_bulk(&command, bytes_text(script));
	request_send_detached(upstream, &command);
	fence_add(upstream);
}

void script_preload(struct upstream *upstream, struct text wire)
{
	for (struct command_head head; next_command(&wire, &head);)
		if (is_evalsha(head.name))
			preload(upstream, head.first_argument);
}

void script_send_on(struct redis_request *request, struct upstream *upstream)
{
	script_preload(upstream, buffer_text(&request->command));
	request_send_on(request, upstream);
	if (request->replies == 1)
		fence_defer(upstream);
	else
		fence_add(upstream);
}

void script_remember(const struct redis_request *request)
{
	struct text wire = buffer_text(&request->command), reply = buffer_text(&request->reply);

	if (request->failed || text_starts(reply, "-NOPERM") ||
	    text_starts(reply, "-ERR Error compiling"))
		return;
	for (struct command_head head; next_command(&wire, &head);)
		if (is_eval(head.name))
			script_cache_add(cache_of(request), head.first_argument, false);
}

static void script_send(struct redis_request *request)
{
	uint16_t node = request_node(request);

	if (node != NO_NODE)
		script_send_on(request, request_upstream(request, node));
}

/* The client asked for EVALSHA, so it is not told that it may not EVAL. */
static void resent_reply(struct redis_request *request, struct part *part, struct io_frame *frame)
{
	if (text_starts(frame_text(frame), "-NOPERM"))
		request_fail(request, LITERAL(NOSCRIPT ". Please use EVAL.\r\n"));
	else
		forward_reply(request, part, frame);
}

/* The node has dropped the script, or the user may not load it. The EVALSHA becomes an EVAL, unless
 * a later command of the client has overtaken it. */
static bool resend_in_full(struct redis_request *request, const struct part *part)
{
	static const struct request_kind resent = { script_send, resent_reply,
						    .retry = RETRY_UNSENT, .runs_script = true };
	struct upstream *upstream =
		upstream_if_open(request->login, part->node, request->client->lane);
	struct text wire = buffer_text(&request->command);
	struct buffer command = { 0 };
	struct command_head head;

	if (!next_command(&wire, &head) || !is_evalsha(head.name))
		return false;
	if (upstream && upstream->scripts)
		g_hash_table_remove(upstream->scripts,
				    mark_for(cache_of(request), head.first_argument));

	g_autoptr(GBytes) script = script_cache_find(cache_of(request), head.first_argument);

	if (!script || request->next)
		return false;
	put_header(&command, '*', head.count);
	put_string(&command, text_is(head.name, "evalsha") ? "EVAL" : "EVAL_RO");
	put_bulk(&command, bytes_text(script));
	buffer_append(&command, head.rest.data, head.rest.size);
	buffer_clear(&request->command);
	request->command = command;
	request->kind = &resent;
	request_try_again(request, true);
	return true;
}

static void script_reply(struct redis_request *request, struct part *part, struct io_frame *frame)
{
	if (!text_starts(frame_text(frame), NOSCRIPT) || !resend_in_full(request, part))
		forward_reply(request, part, frame);
}

static void script_finish(struct redis_request *request)
{
	if (request->client->sent_script)
		script_remember(request);
}

bool handle_script(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	static const struct request_kind kind = { script_send, script_reply, script_finish,
						  RETRY_UNSENT, .runs_script = true };

	return script_take_lane(client, find_keys(spec, call).slot, spec->flags) &&
	       forward_as(client, spec, call, &kind);
}

/* The arguments of a SCRIPT subcommand, on the wire. */
static struct text arguments_of(const struct redis_request *request)
{
	struct text wire = buffer_text(&request->command);
	struct command_head head;

	next_command(&wire, &head);
	return head.rest;
}

static void load_finish(struct redis_request *request)
{
	struct text arguments = arguments_of(request);

	fanout_finish(request);
	if (!is_error(buffer_text(&request->reply)))
		script_cache_add(cache_of(request), token_next(&arguments).text, true);
}

static void exists_finish(struct redis_request *request)
{
	struct text digests = arguments_of(request);

	fanout_finish(request);

	struct text answers = buffer_text(&request->reply);

	if (token_next(&answers).type != '*')
		return;
	for (struct token answer; (answer = token_next(&answers)).type == ':';) {
		g_autoptr(GBytes) script =
			script_cache_find(cache_of(request), token_next(&digests).text);

		if (script)
			*(char *)answer.text.data = '1';
	}
}

static void flush_finish(struct redis_request *request)
{
	if (fanout_was_answered(request))
		script_cache_flush(cache_of(request));
	fanout_finish(request);
}

bool handle_script_load(struct client *client, const struct command_spec *spec,
			struct redis_call *call)
{
	static const struct request_kind kind = FANOUT_KIND(load_finish);

	return fanout_as(client, spec, call, &kind);
}

bool handle_script_exists(struct client *client, const struct command_spec *spec,
			  struct redis_call *call)
{
	static const struct request_kind kind = FANOUT_KIND(exists_finish);

	return fanout_as(client, spec, call, &kind);
}

bool handle_script_flush(struct client *client, const struct command_spec *spec,
			 struct redis_call *call)
{
	static const struct request_kind kind = FANOUT_KIND(flush_finish);

	return fanout_as(client, spec, call, &kind);
}
