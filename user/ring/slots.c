/* Slots for a pool that has only weights. Each member has a quota, and asks for slots in an order
 * of its own, at a pace set by its weight, until it holds that many. A slot goes to whoever asks
 * earliest. This is a stable matching, so the order in which members take turns does not matter. */
#include "capacity.h"
#include "ring/points.h"
#include "ring/ring.h"
#include "slot.h"
#include "xxh.h"

enum { NOBODY = UINT16_MAX };

struct bidder {
	uint64_t seed, remainder;
	uint32_t weight, wanted, asked;
};

struct slot_claim {
	uint16_t bidder, asked;
};

static int by_remainder(const void *a, const void *b)
{
	const struct bidder *x = *(struct bidder *const *)a, *y = *(struct bidder *const *)b;

	if (x->remainder != y->remainder)
		return x->remainder > y->remainder ? -1 : 1;
	return x < y ? -1 : 1;
}

/* Quotas are exact shares rounded down, and up for the largest remainders. */
static struct bidder *bidders_new(const struct roster *roster)
{
	struct bidder *bidders = g_new(struct bidder, roster->count);
	g_autofree struct bidder **order = g_new(struct bidder *, roster->count);
	uint32_t spare = SLOT_COUNT;

	for (uint32_t i = 0; i < roster->count; i++) {
		const struct placed *member = &roster->members[i];
		uint64_t exact = (uint64_t)member->weight * SLOT_COUNT;

		bidders[i] = (struct bidder){ .seed = XXH64(member->key, strlen(member->key), 0),
					      .remainder = exact % roster->weight,
					      .weight = member->weight,
					      .wanted = exact / roster->weight };
		spare -= bidders[i].wanted;
		order[i] = &bidders[i];
	}
	qsort(order, roster->count, sizeof(struct bidder *), by_remainder);
	for (uint32_t i = 0; i < MIN(spare, roster->count); i++)
		order[i]->wanted++;
	return bidders;
}

/* The shuffle is a bijection, so a bidder asks for each slot exactly once. */
static uint32_t next_choice(struct bidder *bidder)
{
	uint32_t slot = bidder->asked++;

	for (int round = 0; round < 4; round++) {
		slot = (slot + (uint32_t)(bidder->seed >> 16 * round)) * 0x2f35 % SLOT_COUNT;
		slot ^= slot >> 7;
	}
	return slot;
}

static bool is_earlier(const struct bidder *bidders, struct slot_claim a, struct slot_claim b)
{
	uint64_t time_a = (2 * (uint64_t)a.asked - 1) * bidders[b.bidder].weight;
	uint64_t time_b = (2 * (uint64_t)b.asked - 1) * bidders[a.bidder].weight;

	return time_a != time_b ? time_a < time_b : a.bidder < b.bidder;
}

/* Finds the bidder one more slot, and then another for whoever loses that one. */
static void claim_slot(struct bidder *bidders, uint16_t bidder, struct slot_claim *claims)
{
	while (bidder != NOBODY) {
		struct slot_claim *held = &claims[next_choice(&bidders[bidder])];
		struct slot_claim claim = { bidder, bidders[bidder].asked };

		if (held->bidder == NOBODY || is_earlier(bidders, claim, *held)) {
			bidder = held->bidder;
			*held = claim;
		}
	}
}

static struct ring *place_slots(const struct roster *roster, GError **error)
{
	g_autofree struct bidder *bidders = bidders_new(roster);
	g_autofree struct slot_claim *claims = g_new(struct slot_claim, SLOT_COUNT);
	struct ring *ring = ring_new(SLOT_COUNT, error);

	if (!ring)
		return nullptr;
	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++)
		claims[slot] = (struct slot_claim){ NOBODY };
	for (uint32_t i = 0; i < roster->count; i++)
		for (uint32_t n = 0; n < bidders[i].wanted; n++)
			claim_slot(bidders, i, claims);
	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++)
		ring_append(ring, slot << RING_SLOT_SHIFT,
			    roster->members[claims[slot].bidder].owner);
	ring->points = SLOT_COUNT;
	return ring;
}

struct ring *ring_place_slots(const struct ring_member *members, uint32_t count, GError **error)
{
	g_autofree struct roster *roster = roster_new(members, count);

	if (!roster)
		return fail_placing(error);
	if (roster->count > MAX_SLOT_BACKENDS)
		return fail_null(error,
				 "a slot table takes at most %d backends, not %u; split the pool",
				 MAX_SLOT_BACKENDS, roster->count);
	return place_slots(roster, error);
}
