#include "gateway/transaction.h"

#include "gateway/exec.h"
#include "gateway/forward.h"
#include "gateway/order.h"
#include "gateway/script.h"
#include "gateway/split_command.h"
#include "gateway/split_transaction.h"

struct transaction {
	struct buffer commands;
	struct queued_keys keys; /* only if it may be split */
	uint32_t count;
	uint32_t flags; /* of all its specs */
	uint16_t slot;	/* of its first key */
	bool open, invalid;
	bool split;	  /* it has keys in other slots too */
	bool watching;	  /* even if its upstream has gone */
	bool watch_asked; /* the watched keys are on the node that imports their slot */
};

/* What an EXEC needs of its transaction, which ends before it does. */
struct execution {
	uint32_t flags;
	bool watch_asked;
};

static struct transaction *transaction_of(struct client *client)
{
	if (!client->transaction) {
		client->transaction = pool_take(sizeof(struct transaction));
		*client->transaction = (struct transaction){ .slot = NO_SLOT };
	}
	return client->transaction;
}

static struct upstream *watch_upstream(const struct client *client)
{
	return client_find_upstream(client, UPSTREAM_WATCHING, NO_NODE);
}

bool transaction_is_open(const struct client *client)
{
	return client->transaction && client->transaction->open;
}

uint32_t transaction_length(const struct client *client)
{
	return client->transaction ? client->transaction->count : 0;
}

size_t transaction_size(const struct client *client)
{
	const struct transaction *transaction = client->transaction;

	return transaction ? transaction->commands.capacity + transaction->keys.keys.capacity +
				     transaction->keys.commands.capacity
			   : 0;
}

void transaction_mark_invalid(struct client *client)
{
	if (transaction_is_open(client))
		client->transaction->invalid = true;
}

void transaction_break_watch(struct client *client)
{
	if (watch_upstream(client))
		upstream_release(watch_upstream(client));
}

void transaction_end(struct client *client)
{
	if (!client->transaction)
		return;
	transaction_break_watch(client);
	buffer_clear(&client->transaction->commands);
	queued_keys_clear(&client->transaction->keys);
	pool_give(g_steal_pointer(&client->transaction), sizeof(struct transaction));
}

static bool answer(struct client *client, const char *wire)
{
	put_raw(client_reply(client), wire);
	return true;
}

static void open_transaction(struct client *client, struct buffer *out)
{
	transaction_of(client)->open = true;
	put_raw(&client->transaction->commands, MULTI);
	put_raw(out, "+OK\r\n");
}

static void multi_check_finish(struct redis_request *request)
{
	if (request->failed)
		return;
	request->login->may_transact = true;
	buffer_clear(&request->reply);
	open_transaction(request->client, &request->reply);
}

/* If a node refused MULTI, it would run the commands behind it one by one. So a login's first MULTI
 * is tried out with nothing in it. */
bool handle_multi(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	static const struct request_kind multi_check = { any_node_send, any_node_reply,
							 multi_check_finish, RETRY_ALWAYS };

	if (transaction_is_open(client))
		return answer(client, "-ERR MULTI calls can not be nested\r\n");
	if (client->login->may_transact) {
		open_transaction(client, client_reply(client));
		return true;
	}
	if (!order_take_turn(client))
		return false;

	struct redis_request *request = request_new(client, &multi_check, 0);

	put_raw(&request->command, MULTI EXEC);
	request->replies = 2;
	request_launch(request);
	return true;
}

static bool is_elsewhere(const struct transaction *transaction, uint16_t slot)
{
	return slot != NO_SLOT && transaction->slot != NO_SLOT && slot != transaction->slot;
}

static bool may_split(const struct client *client)
{
	return client->worker->options->split_transactions && !client->transaction->watching;
}

/* False if it has refused the command. Every key is checked here, since by the time that a node
 * refuses one slot's transaction, the others have run. */
static bool join_slots(struct client *client, const struct command_spec *spec,
		       const struct redis_call *call)
{
	struct transaction *transaction = client->transaction;
	struct keys_found keys = find_keys(spec, call);
	bool scattered = keys.several && keys_are_scattered(spec, call);
	bool spans = scattered || is_elsewhere(transaction, keys.slot);

	if (scattered && !(spec->flags & COMMAND_SPLITS &&
			   split_command_read(&(struct split_command){ 0 }, spec, call, 0))) {
		client_refuse_crossslot(client, "");
		return false;
	}
	if (spans && !may_split(client)) {
		client_refuse_crossslot(
			client,
			transaction->watching
				? "; a transaction with WATCH needs one {tag} on all its keys"
				: "; give a transaction's keys one {tag}, or start the gateway "
				  "with --split-transactions, which gives up atomicity across "
				  "slots");
		return false;
	}
	if (may_split(client))
		queued_keys_add(&transaction->keys, spec, call, buffer_size(&transaction->commands),
				keys.slot);
	transaction->split |= spans;
	if (transaction->slot == NO_SLOT)
		transaction->slot = keys.slot;
	return true;
}

bool transaction_queue(struct client *client, const struct command_spec *spec,
		       struct redis_call *call)
{
	struct transaction *transaction = client->transaction;

	if (spec->flags & COMMAND_UNROUTED && !keys_are_scattered(spec, call))
		return msetex_as_script(client, spec, call, transaction_queue);
	if (!(spec->flags & COMMAND_QUEUES)) {
		put_error(client_reply(client),
			  "ERR the gateway does not support '%s' inside a transaction", spec->name);
	} else if (transaction->watching && spec->flags & COMMAND_STATEFUL) {
		put_error(client_reply(client),
			  "ERR '%s' may keep state on its connection, so the gateway supports it "
			  "only in a transaction without WATCH",
			  spec->name);
	} else if (buffer_size(&transaction->commands) + call->frame.size > MAX_REQUEST) {
		put_error(client_reply(client), "ERR a transaction may have 1 GiB at most");
	} else if (join_slots(client, spec, call)) {
		frame_keep(&call->frame, &transaction->commands);
		transaction->count++;
		transaction->flags |= spec->flags;
		return answer(client, "+QUEUED\r\n");
	}
	transaction->invalid = true;
	return true;
}

/* A command that is turned away as it queues aborts the transaction, so all can be sent again. */
static void exec_reply(struct redis_request *request, struct part *part, struct io_frame *frame)
{
	struct text reply = frame_text(frame);

	part->until_exec -= !!part->until_exec;
	if (request->again || request->failed)
		return;
	if (is_error(reply) && part->replies == request->replies - 1) {
		exec_fail_for_multi(request, part);
	} else if (!part->replies) {
		forward_reply(request, part, frame);
	} else if (is_error(reply)) {
		struct redirect redirect = request_redirect(request, part, request->slot, reply);
		g_auto(Buffer) error = { 0 };

		request->asked = redirect.asked;
		exec_put_abort(&error, reply);
		if (redirect.kind == REDIRECT_NONE)
			request_fail(request, buffer_text(&error));
	}
}

static void exec_send_on(struct redis_request *request, struct upstream *upstream)
{
	const struct execution *execution = request->state;

	upstream->tainted |= !!(execution->flags & COMMAND_STATEFUL);
	if (execution->flags & COMMAND_FENCED)
		script_send_on(request, upstream);
	else
		request_send_on(request, upstream)->until_exec = request->replies;
}

static void exec_send(struct redis_request *request)
{
	uint16_t node = request_node(request);

	if (node != NO_NODE)
		exec_send_on(request, request_upstream(request, node));
}

static void exec_finish(struct redis_request *request)
{
	if (((const struct execution *)request->state)->flags & COMMAND_SENDS_SCRIPT)
		script_remember(request);
}

static void watched_exec_send(struct redis_request *request)
{
	struct upstream *upstream = watch_upstream(request->client);

	if (!upstream) {
		put_raw(&request->reply, request->login->resp3 ? "_\r\n" : "*-1\r\n");
		return;
	}
	/* EXEC clears the watch, after which the upstream is as good as new. */
	upstream->use = UPSTREAM_BORROWED;
	request->asked =
		((struct execution *)request->state)->watch_asked ? upstream->node : NO_NODE;
	exec_send_on(request, upstream);
}

static void start_exec(struct client *client, bool alone)
{
	static const struct request_kind plain = { exec_send, exec_reply, exec_finish,
						   RETRY_UNSENT };
	static const struct request_kind watched = { watched_exec_send, exec_reply, exec_finish,
						     RETRY_UNSENT };
	struct transaction *transaction = client->transaction;
	struct redis_request *request = request_new(
		client, transaction->watching ? &watched : &plain, sizeof(struct execution));

	*(struct execution *)request->state =
		(struct execution){ transaction->flags, transaction->watch_asked };
	request->slot = transaction->slot;
	request->alone = alone;
	request->replies = transaction->count + 2;
	put_raw(&transaction->commands, EXEC);
	buffer_move(&request->command, &transaction->commands);
	request_launch(request);
}

bool handle_exec(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	struct transaction *transaction = client->transaction;

	if (!transaction_is_open(client))
		return answer(client, "-ERR EXEC without MULTI\r\n");
	if (transaction->invalid) {
		transaction_end(client);
		return answer(client,
			      "-EXECABORT Transaction discarded because of previous errors.\r\n");
	}

	bool alone = transaction->watching ||
		     buffer_size(&transaction->commands) > LARGEST_SHARED_REQUEST;

	if ((alone && !order_take_turn(client)) ||
	    (transaction->flags & COMMAND_FENCED &&
	     !script_take_lane(client, transaction->slot, transaction->flags)) ||
	    (transaction->flags & COMMAND_STATEFUL && !order_take_lane(client, LANE_DEDICATED)))
		return false;
	if (transaction->split) {
		if (!split_transaction_run(client, &transaction->commands, &transaction->keys,
					   transaction->flags))
			return false;
		transaction_end(client);
		return true;
	}
	if (transaction->slot != NO_SLOT) {
		if (order_conflicts(client, transaction->slot, true))
			return false;
		order_note_multi_key(client, transaction->slot, true);
		count(&client->worker->stats.slot_keys[transaction->slot], transaction->count);
	}
	start_exec(client, alone);
	transaction_end(client);
	return true;
}

bool handle_discard(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	if (!transaction_is_open(client))
		return answer(client, "-ERR DISCARD without MULTI\r\n");
	return handle_unwatch(client, spec, call);
}

bool handle_unwatch(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	transaction_end(client);
	return answer(client, "+OK\r\n");
}

/* The first WATCH may follow redirects. A later one must share its upstream, or the watch is
 * broken. */
static void watch_send(struct redis_request *request)
{
	struct client *client = request->client;
	struct transaction *transaction = transaction_of(client);

	if (request->attempts)
		transaction_break_watch(client);

	struct upstream *upstream = watch_upstream(client);

	if (!transaction->watching) {
		uint16_t node = request_node(request);

		if (node == NO_NODE)
			return;
		transaction->watch_asked = request->asked != NO_NODE;
		upstream = upstream_private(client->worker, &client->owned, request->login, node,
					    UPSTREAM_WATCHING);
	}
	if (upstream) {
		request->asked = transaction->watch_asked ? upstream->node : NO_NODE;
		request_send_on(request, upstream);
	} else {
		put_raw(&request->reply, "+OK\r\n");
	}
}

static void watch_finish(struct redis_request *request)
{
	struct transaction *transaction = transaction_of(request->client);

	if (!is_error(buffer_text(&request->reply))) {
		transaction->watching = true;
		transaction->slot = request->slot;
	} else if (!transaction->watching) {
		transaction_end(request->client);
	}
}

bool handle_watch(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	static const struct request_kind kind = { watch_send, forward_reply, watch_finish,
						  RETRY_UNSENT };
	struct keys_found keys = find_keys(spec, call);

	if (transaction_is_open(client))
		return answer(client, "-ERR WATCH inside MULTI is not allowed\r\n");
	if (client->transaction && is_elsewhere(client->transaction, keys.slot)) {
		client_refuse_crossslot(client, "");
		return true;
	}
	if (!order_take_turn(client))
		return false;

	struct redis_request *request = request_new(client, &kind, 0);

	request->slot = keys.slot;
	frame_keep(&call->frame, &request->command);
	request_launch(request);
	return true;
}
