/* Cells leave each share off by a tenth or so. So each owner gets a pressure, and each boundary
 * gives way to the difference in pressure across it. A boundary stops at the middle of a cell,
 * which is too soon for an owner whose cells are cut up by many far lighter ones: that owner's
 * speed changes first. Both steps are continuous in the weights, so a small change moves little.
 *
 * Every constant here decides rings: changing one breaks the recorded fingerprints. */
#include "ring/calibrate.h"

enum { ATTEMPTS = 10, PACE_ROUNDS = 8, LEAST_ROUNDS = 6, MOST_ROUNDS = 27 };

#define TOLERANCE (ONE / 2048)
#define MOST_PRESSURE (4 * ONE)

/* An owner's numbers are in three arrays. A pass over the cells meets the owners in no order, and
 * finds all that it needs in one small element. */
struct account {
	int64_t target;
	struct {
		uint64_t speed;
		int64_t pressure;
	} best;
};

struct sums {
	int64_t natural; /* its share before any boundary gives */
	int64_t give;	 /* what a pressure of ONE adds to that */
};

struct balance {
	int64_t pressure, share;
};

struct calibration {
	struct field *field;
	uint32_t owners;
	struct account *accounts;
	struct sums *sums;
	struct balance *balances;
	uint64_t *speeds;
	int64_t least_error;
};

/* For values up to FINE_SIZE. The shifts make the result the product's upper word. */
static inline int64_t scale(int64_t value, int64_t ratio)
{
	return (int64_t)((__int128)(value << 14) * (ratio * (1 << (50 - RATIO_BITS))) >> 64);
}

static int64_t clamp(int64_t value, int64_t least, int64_t most)
{
	value = MAX(value, least);
	return MIN(value, most);
}

static int64_t ratio_of(int64_t a, int64_t b)
{
	int64_t size = (int64_t)multiply_divide(MIN(labs(a), 1024 * b), ONE, MAX(b, 1));

	return a < 0 ? -size : size;
}

static inline int64_t length_of(const struct cell *cell)
{
	return (int64_t)(cell[1].start - cell->start);
}

/* A boundary gives like two springs in series, each as long as half of a cell. */
static void spread(struct calibration *c)
{
	struct cell *cells = c->field->cells;
	struct sums *sums = memset(c->sums, 0, c->owners * sizeof(*sums));
	int64_t give = 0;

	field_spread(c->field, c->speeds);

	struct cell *last = cells + c->field->cell_count - 1;

	for (struct cell *cell = cells; cell <= last; cell++) {
		int64_t length = length_of(cell), at_start = give;

		__builtin_prefetch(&sums[cell[LOOK_AHEAD].owner]);
		give = 0;
		if (cell < last) {
			int64_t after = length_of(cell + 1);

			cell[1].give = multiply_divide(length, ONE / 2, length + after);
			give = scale(after, cell[1].give);
		}
		sums[cell->owner].natural += length;
		sums[cell->owner].give += at_start + give;
	}
}

/* Corrects the speed of each owner whose error is more than its boundaries can be trusted to make
 * up. Later attempts trust them less, and take smaller steps. Returns whether there was any. */
static bool pace(struct calibration *c, int attempt)
{
	bool changed = false;

	for (uint32_t i = 0; i < c->owners; i++) {
		const struct sums *a = &c->sums[i];
		int64_t softness = ratio_of(a->give, a->natural);
		int64_t trust = MIN(2 * ONE, ONE / 4 + 4 * softness) >> attempt;
		int64_t error = c->accounts[i].target - a->natural;
		int64_t most = 3 * MAX(labs(error) - scale(a->give, trust), 0);
		int64_t wanted = clamp(error, -most, most);
		int64_t step =
			wanted ? 3 * ratio_of(wanted, 2 * a->natural + wanted) / (2 + attempt) : 0;

		if (step) {
			step = (int64_t)((__int128)c->speeds[i] * clamp(step, -ONE / 2, ONE / 2) >>
					 RATIO_BITS);
			c->speeds[i] = clamp(c->speeds[i] + step, 1, FINE_SIZE << 8);
			changed = true;
		}
	}
	return changed;
}

/* A walk over the cells. It remembers what the next boundary needs of the cell before it. */
struct cell_walk {
	const struct balance *balances;
	int64_t length, pressure;
};

static inline struct cell_walk walk_from(const struct balance *balances, const struct cell *first)
{
	return (struct cell_walk){ balances, length_of(first), balances[first->owner].pressure };
}

/* Steps to the next cell, and returns how far its start moves. */
static inline int64_t shift_of(struct cell_walk *walk, const struct cell *cell)
{
	struct cell_walk before = *walk;

	*walk = walk_from(walk->balances, cell);
	__builtin_prefetch(&walk->balances[cell[LOOK_AHEAD].owner]);

	int64_t shift = scale(scale(walk->length, cell->give), before.pressure - walk->pressure);

	return clamp(shift, -(before.length >> 1), walk->length >> 1);
}

/* Finds the shares that the pressures give. Returns the worst error, relative to its target. */
static int64_t measure(struct calibration *c)
{
	struct balance *balances = c->balances;
	const struct cell *cell = c->field->cells, *last = cell + c->field->cell_count - 1;
	struct cell_walk walk = walk_from(balances, cell);
	int64_t shift = 0, worst = 0;

	for (uint32_t i = 0; i < c->owners; i++)
		balances[i].share = c->sums[i].natural;
	for (; cell < last; cell++) {
		int64_t next = shift_of(&walk, cell + 1);

		balances[cell->owner].share += next - shift;
		shift = next;
	}
	balances[last->owner].share -= shift;
	for (uint32_t i = 0; i < c->owners; i++) {
		int64_t target = c->accounts[i].target, excess = labs(balances[i].share - target);

		/* Multiplying spares all but a few the division. */
		if (excess >= scale(target, worst))
			worst = MAX(worst, ratio_of(excess, target));
	}
	return worst;
}

static void remember_if_best(struct calibration *c, int64_t error)
{
	if (error >= c->least_error)
		return;
	c->least_error = error;
	for (uint32_t i = 0; i < c->owners; i++) {
		c->accounts[i].best.speed = c->speeds[i];
		c->accounts[i].best.pressure = c->balances[i].pressure;
	}
}

static void return_to_best(struct calibration *c)
{
	for (uint32_t i = 0; i < c->owners; i++) {
		c->speeds[i] = c->accounts[i].best.speed;
		c->balances[i].pressure = c->accounts[i].best.pressure;
	}
	spread(c);
}

/* Jacobi's method. Steps of mixed sizes damp every kind of error: 8 suits an owner with many
 * neighbours, 4 a pair that trade only with each other, and more a group that errs together. It
 * runs on past the tolerance, or configs that are alike would stop at different rounds. */
static bool press(struct calibration *c)
{
	static const int64_t eighths[] = { 8, 8, 4, 12, 6, 5, 24, 4, 8 };

	for (uint32_t i = 0; i < c->owners; i++)
		c->balances[i] = (struct balance){ 0, c->sums[i].natural };
	for (int round = 0; round < MOST_ROUNDS; round++) {
		int64_t size = eighths[round % (sizeof(eighths) / sizeof(*eighths))];

		for (uint32_t i = 0; i < c->owners; i++) {
			struct balance *b = &c->balances[i];
			int64_t step = ratio_of(c->accounts[i].target - b->share, c->sums[i].give);

			b->pressure =
				clamp(b->pressure + step * size / 8, -MOST_PRESSURE, MOST_PRESSURE);
		}
		int64_t error = measure(c);

		if (error <= TOLERANCE && round + 1 >= LEAST_ROUNDS)
			return true;
		remember_if_best(c, error);
	}
	return false;
}

static void move_boundaries(struct calibration *c)
{
	struct cell *cells = c->field->cells;
	struct cell_walk walk = walk_from(c->balances, cells);

	for (struct cell *cell = cells + 1, *end = cells + c->field->cell_count; cell < end; cell++)
		cell->start += shift_of(&walk, cell);
}

bool calibrate(struct field *field, uint32_t owners, const uint64_t *targets, uint64_t *speeds)
{
	auto_free struct account *accounts = calloc(owners, sizeof(struct account));
	auto_free struct sums *sums = calloc(owners, sizeof(struct sums));
	auto_free struct balance *balances = calloc(owners, sizeof(struct balance));
	struct calibration c = { field, owners, accounts, sums, balances, speeds, INT64_MAX };
	bool even = false;

	if (!accounts || !sums || !balances)
		return false;
	for (uint32_t i = 0; i < owners; i++)
		accounts[i].target = (int64_t)targets[i];
	spread(&c);
	for (int attempt = 0; attempt < ATTEMPTS && !even; attempt++) {
		for (int round = 0; round < PACE_ROUNDS && pace(&c, attempt); round++)
			spread(&c);
		even = press(&c);
	}
	if (!even)
		return_to_best(&c);
	move_boundaries(&c);
	return true;
}
