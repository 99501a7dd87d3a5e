/* The balanced ring: few points, and arithmetic for the rest. Points spread into cells (cells.h),
 * the cells are calibrated (calibrate.h), and their starts are rounded to positions. */
#include "ring/calibrate.h"
#include "ring/points.h"
#include "ring/prefault.h"
#include "xxh.h"

/* Rounding would cost a share below this more than its tolerance. */
#define SMALL_SHARE (FINE_SIZE >> 14)
#define WIDEST_FLAT (ONE * 55 / 100)

static void scatter(const struct placed *member, uint32_t *positions)
{
	uint64_t seed = XXH64(member->key, strlen(member->key), 0);

	for (uint32_t i = 0, count = member->points; i < count; i++) {
		uint32_t counter = i;

		positions[i] = XXH3_64bits_withSeed(&counter, sizeof(counter), seed) >> 32;
	}
}

/* Returns by how many the members of one weight outnumber the rest, or 0 if none do. */
static int64_t find_majority(const struct roster *roster, uint64_t *weight)
{
	const struct placed *end = roster->members + roster->count;
	int64_t votes = 0, lead = 0;

	for (const struct placed *m = roster->members; m < end; m++) {
		*weight = votes ? *weight : m->weight;
		votes += m->weight == *weight ? 1 : -1;
	}
	for (const struct placed *m = roster->members; m < end; m++)
		lead += m->weight == *weight ? 1 : -1;
	return MAX(lead, 0);
}

/* Speeds follow weights, but are flat around a weight that most members have. A point that is only
 * a little faster than its neighbour now and then takes half of that one's cell, which moves many
 * times what a small reweight must; pressure makes such a change smoothly. */
static void set_speeds(const struct roster *roster, const uint64_t *targets, uint64_t *speeds)
{
	uint64_t usual = 1;
	int64_t lead = find_majority(roster, &usual);
	int64_t flat = ONE + WIDEST_FLAT * lead / MAX(roster->count, 1);
	uint64_t base = multiply_divide(FINE_SIZE, usual, roster->weight);

	for (const struct placed *m = roster->members; m < roster->members + roster->count; m++) {
		int64_t ratio = (int64_t)(ONE * MAX(m->weight, usual) / MIN(m->weight, usual));
		int64_t kept = MAX(ONE + 2 * (ratio - flat), ONE);

		if (kept >= ratio)
			speeds[m->owner] = targets[m->owner];
		else if (m->weight > usual)
			speeds[m->owner] = multiply_divide(base, kept, ONE);
		else
			speeds[m->owner] = multiply_divide(base, ONE, kept);
	}
}

/* An owner with a small share carries its rounding error forward from cell to cell, so that the
 * error does not add up. Its larger neighbours absorb the difference. */
static bool round_cells(const struct field *field, uint32_t owners, const uint64_t *targets,
			struct ring *ring)
{
	const struct cell *last = field->cells + field->cell_count - 1;
	constexpr int64_t exempt = INT64_MIN;
	auto_free int64_t *owed = calloc(owners, sizeof(int64_t));
	uint64_t start = 0;

	if (!owed)
		return false;
	for (uint32_t i = 0; i < owners; i++)
		owed[i] = targets[i] < SMALL_SHARE ? 0 : exempt;
	prefault(ring->arcs, field->cell_count * sizeof(struct arc));
	for (const struct cell *cell = field->cells; cell <= last; cell++) {
		uint64_t end = MAX(cell[1].start >> FINE_BITS, start);
		int64_t *due = &owed[cell->owner];

		__builtin_prefetch(&owed[cell[LOOK_AHEAD].owner]);
		if (*due != exempt && cell < last) {
			*due += (int64_t)(cell[1].start - cell->start);
			end = MIN(start + ((*due + FINE_UNIT / 2) >> FINE_BITS), RING_SIZE);
			*due -= (int64_t)(end - start) * FINE_UNIT;
		}
		if (end > start)
			ring_append(ring, start, cell->owner);
		start = end;
	}
	return true;
}

static struct ring *divide(const struct roster *roster, struct field *field)
{
	auto_free uint64_t *targets = calloc(roster->owners, sizeof(uint64_t));
	auto_free uint64_t *speeds = calloc(roster->owners + 1, sizeof(uint64_t));

	if (!targets || !speeds)
		return nullptr;
	for (const struct placed *m = roster->members; m < roster->members + roster->count; m++)
		targets[m->owner] = multiply_divide(FINE_SIZE, m->weight, roster->weight);
	set_speeds(roster, targets, speeds);
	if (!calibrate(field, roster->owners, targets, speeds))
		return nullptr;
	field_keep_cells(field);

	struct ring *ring = ring_allocate(field->cell_count);

	if (!ring || !round_cells(field, roster->owners, targets, ring)) {
		free(ring);
		return nullptr;
	}
	/* A heavy backend's cell is cut in two by each lighter one inside it. */
	ring->points = MAX(roster->points, ring->count);
	ring->collisions = field->collisions;
	return ring;
}

static bool place_points(const struct roster *roster, struct field *field)
{
	if (!field_init(field, roster->points, roster->owners) ||
	    !points_sort(roster, scatter, (struct arc *)field->cells))
		return false;
	field_set_points(field, (struct arc *)field->cells);
	return true;
}

struct ring *place_balanced(const struct roster *roster)
{
	struct field field = { 0 };
	struct ring *ring = place_points(roster, &field) ? divide(roster, &field) : nullptr;

	field_clear(&field);
	return ring;
}
