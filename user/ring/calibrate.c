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

struct account {
	int64_t target;
	int64_t natural; /* its share before any boundary gives */
	int64_t give;	 /* what a pressure of ONE adds to that */
	int64_t pressure, share;
	struct {
		uint64_t speed;
		int64_t pressure;
	} best;
};

struct calibration {
	struct field *field;
	uint32_t owners;
	struct account *accounts;
	uint64_t *speeds;
	int64_t least_error;
};

static inline int64_t scale(int64_t value, int64_t ratio)
{
	return (int64_t)((__int128)value * ratio >> RATIO_BITS);
}

static int64_t clamp(int64_t value, int64_t least, int64_t most)
{
	return value > most ? most : MAX(value, least);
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
	struct account *accounts = c->accounts;
	struct cell *cells = c->field->cells;

	field_spread(c->field, c->speeds);
	for (struct account *a = accounts; a < accounts + c->owners; a++)
		a->natural = a->give = 0;
	accounts[cells->owner].natural = length_of(cells);
	for (struct cell *cell = cells + 1; cell < cells + c->field->cell_count; cell++) {
		int64_t before = length_of(cell - 1), after = length_of(cell);

		cell->give = multiply_divide(before, ONE / 2, before + after);
		accounts[cell->owner].natural += after;
		accounts[cell->owner].give += scale(after, cell->give);
		accounts[cell[-1].owner].give += scale(after, cell->give);
	}
}

/* Corrects the speed of each owner whose error is more than its boundaries can be trusted to make
 * up. Later attempts trust them less, and take smaller steps. Returns whether there was any. */
static bool pace(struct calibration *c, int attempt)
{
	bool changed = false;

	for (uint32_t i = 0; i < c->owners; i++) {
		const struct account *a = &c->accounts[i];
		int64_t trust =
			MIN(2 * ONE, ONE / 4 + 4 * ratio_of(a->give, a->natural)) >> attempt;
		int64_t error = a->target - a->natural;
		int64_t most = 3 * MAX(labs(error) - scale(a->give, trust), 0);
		int64_t wanted = clamp(error, -most, most);
		int64_t step = 3 * ratio_of(wanted, 2 * a->natural + wanted) / (2 + attempt);

		if (step) {
			step = scale((int64_t)c->speeds[i], clamp(step, -ONE / 2, ONE / 2));
			c->speeds[i] = clamp(c->speeds[i] + step, 1, FINE_SIZE << 8);
			changed = true;
		}
	}
	return changed;
}

/* How far the cell's start moves. */
static inline int64_t shift_of(const struct account *accounts, const struct cell *cell)
{
	int64_t before = length_of(cell - 1), after = length_of(cell);
	int64_t shift = scale(scale(after, cell->give),
			      accounts[cell[-1].owner].pressure - accounts[cell->owner].pressure);

	return clamp(shift, -(before >> 1), after >> 1);
}

/* Finds the shares that the pressures give. Returns the worst error, relative to its target. */
static int64_t measure(struct calibration *c)
{
	struct account *accounts = c->accounts, *end = accounts + c->owners;
	const struct cell *cell = c->field->cells, *last = cell + c->field->cell_count - 1;
	int64_t shift = 0, worst = 0;

	for (struct account *a = accounts; a < end; a++)
		a->share = a->natural;
	for (; cell < last; cell++) {
		int64_t next = shift_of(accounts, cell + 1);

		accounts[cell->owner].share += next - shift;
		shift = next;
	}
	accounts[last->owner].share -= shift;
	for (struct account *a = accounts; a < end; a++) {
		int64_t error = ratio_of(labs(a->share - a->target), a->target);

		worst = MAX(worst, error);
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
		c->accounts[i].best.pressure = c->accounts[i].pressure;
	}
}

static void return_to_best(struct calibration *c)
{
	for (uint32_t i = 0; i < c->owners; i++) {
		c->speeds[i] = c->accounts[i].best.speed;
		c->accounts[i].pressure = c->accounts[i].best.pressure;
	}
	spread(c);
}

/* Jacobi's method. Steps of mixed sizes damp every kind of error: 8 suits an owner with many
 * neighbours, 4 a pair that trade only with each other, and more a group that errs together. It
 * runs on past the tolerance, or configs that are alike would stop at different rounds. */
static bool press(struct calibration *c)
{
	static const int64_t eighths[] = { 8, 8, 4, 12, 6, 5, 24, 4, 8 };
	struct account *end = c->accounts + c->owners;

	for (struct account *a = c->accounts; a < end; a++) {
		a->share = a->natural;
		a->pressure = 0;
	}
	for (int round = 0; round < MOST_ROUNDS; round++) {
		for (struct account *a = c->accounts; a < end; a++) {
			a->pressure += ratio_of(a->target - a->share, a->give) *
				       eighths[round % (sizeof(eighths) / sizeof(*eighths))] / 8;
			a->pressure = clamp(a->pressure, -MOST_PRESSURE, MOST_PRESSURE);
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
	uint64_t start = 0;

	/* A start is stored only once the next shift has read the old one. */
	for (uint32_t i = 1; i < c->field->cell_count; i++) {
		uint64_t next = cells[i].start + shift_of(c->accounts, &cells[i]);

		cells[i - 1].start = start;
		start = next;
	}
	cells[c->field->cell_count - 1].start = start;
}

bool calibrate(struct field *field, uint32_t owners, const uint64_t *targets, uint64_t *speeds)
{
	auto_free struct account *accounts = calloc(owners, sizeof(struct account));
	struct calibration c = { field, owners, accounts, speeds, INT64_MAX };
	bool even = false;

	if (!accounts)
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
