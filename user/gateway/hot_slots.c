#include "gateway/hot_slots.h"

#include "gateway/request.h"

static uint64_t keys_in(const struct shared_state *shared, uint32_t slot)
{
	uint64_t sum = 0;

	for (guint i = 0; i < shared->workers->len; i++)
		sum += ((struct worker *)shared->workers->pdata[i])->stats.slot_keys[slot];
	return sum;
}

void hot_slots_turn_window(struct shared_state *shared)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&shared->lock);

	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++) {
		shared->older_keys[slot] = shared->newer_keys[slot];
		shared->newer_keys[slot] = keys_in(shared, slot);
	}
}

uint64_t *hot_slots_recent(struct shared_state *shared)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&shared->lock);
	uint64_t *recent = g_new(uint64_t, SLOT_COUNT);

	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++)
		recent[slot] = keys_in(shared, slot) - shared->older_keys[slot];
	return recent;
}

static void put_owners(struct buffer *out, const struct routes *routes)
{
	struct buffer list = { 0 };
	uint32_t ranges = 0;

	for (uint32_t first = 0, last = 0; first < SLOT_COUNT; first = ++last) {
		uint16_t owner = routes->owners[first];

		while (last + 1 < SLOT_COUNT && routes->owners[last + 1] == owner)
			last++;
		if (owner == NO_NODE)
			continue;
		put_header(&list, ':', first);
		put_header(&list, ':', last);
		put_string(&list, show_endpoint(&routes->nodes[owner].known.at).text);
		ranges++;
	}
	put_header(out, '*', 3 * (uint64_t)ranges);
	buffer_move(out, &list);
}

static void put_keys(struct buffer *out, struct shared_state *shared)
{
	g_autofree uint64_t *recent = hot_slots_recent(shared);
	uint64_t used = 0;

	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++)
		used += !!recent[slot];
	put_header(out, '*', 2 * used);
	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++)
		if (recent[slot]) {
			put_header(out, ':', slot);
			put_header(out, ':', recent[slot]);
		}
}

bool handle_hot(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	struct worker *worker = client->worker;
	struct buffer *out = client_reply(client);

	if (!text_is(call_argument(call, 1), "hot")) {
		put_error(out, "ERR unknown subcommand; the gateway has only RINGLB HOT");
		return true;
	}
	count_noted_slots(&worker->stats);
	put_map(out, 3, client->login->resp3);
	put_field(out, "read-from", read_from_names[worker->options->read_from]);
	put_string(out, "owners");
	put_owners(out, &worker->routes);
	put_string(out, "keys");
	put_keys(out, worker->shared);
	return true;
}
