#include "ring/cells.h"

enum side { LEFT, RIGHT };

struct site {
	uint64_t position;
	uint32_t owner;
	/* Of the sites on that side, the first whose front passes this one's; itself if none does.
	 */
	uint32_t overtaker[2];
};

/* A time, as a fraction. A speed of 0 means never. */
struct moment {
	uint64_t distance, speed;
};

struct spread {
	struct site *sites;
	const uint64_t *speeds;
	struct cell *cells, *end;
};

bool field_init(struct field *field, const struct arc *points, uint32_t count, uint32_t owners)
{
	/* A sentinel site of speed 0 at each end avoids special cases there. */
	*field = (struct field){ .site_count = count + 2 };
	field->sites = calloc(field->site_count, sizeof(struct site));
	if (!field->sites)
		return false;
	field->sites[0] = (struct site){ 0, owners };
	field->sites[count + 1] = (struct site){ FINE_SIZE, owners };
	for (uint32_t i = 0; i < count; i++) {
		uint64_t position = (uint64_t)points[i].start << FINE_BITS;

		/* Points that collide stand side by side, so each keeps a cell. */
		if (i && points[i].start == points[i - 1].start) {
			position = MIN(field->sites[i].position + 1, position + FINE_UNIT - 1);
			field->collisions++;
		}
		field->sites[i + 1] = (struct site){ position, points[i].owner };
	}
	/* Two sites never alternate twice, which bounds the cells at two a site. */
	field->cells = calloc(2 * (size_t)field->site_count, sizeof(struct cell));
	return field->cells;
}

void field_clear(struct field *field)
{
	free(field->sites);
	free(field->cells);
}

static inline uint64_t speed_of(const struct spread *spread, uint32_t site)
{
	return spread->speeds[spread->sites[site].owner];
}

static inline bool is_before(struct moment a, struct moment b)
{
	return a.speed && (!b.speed || (unsigned __int128)a.distance * b.speed <
					       (unsigned __int128)b.distance * a.speed);
}

/* When the front of `fast` passes that of `slow`. */
static inline struct moment passing(const struct spread *spread, uint32_t slow, uint32_t fast)
{
	uint64_t a = spread->sites[slow].position, b = spread->sites[fast].position;

	return (struct moment){ MAX(a, b) - MIN(a, b),
				speed_of(spread, fast) - speed_of(spread, slow) };
}

static inline struct moment overtaken(const struct spread *spread, uint32_t site, enum side side)
{
	return passing(spread, site, spread->sites[site].overtaker[side]);
}

/* Chains of overtakers are convex hulls, so a pass over all the sites takes linear time. */
static inline uint32_t find_overtaker(const struct spread *spread, uint32_t site, enum side side)
{
	for (uint32_t other = side == LEFT ? site - 1 : site + 1;;) {
		uint32_t next = spread->sites[other].overtaker[side];

		if (speed_of(spread, other) > speed_of(spread, site) &&
		    !is_before(overtaken(spread, other, side), passing(spread, site, other)))
			return other;
		if (next == other)
			return site;
		other = next;
	}
}

static inline uint64_t reach(const struct spread *spread, uint32_t site, struct moment moment)
{
	return multiply_divide(moment.distance, speed_of(spread, site), moment.speed);
}

/* Adds a cell, in place of the last one if that leaves it empty. */
static inline void add_cell(struct spread *spread, uint64_t start, uint32_t owner)
{
	if (spread->end > spread->cells && spread->end[-1].start >= start)
		start = (--spread->end)->start;
	if (spread->end == spread->cells || spread->end[-1].owner != owner)
		*spread->end++ = (struct cell){ start, owner };
}

/* Follows the two fronts that close the gap after `left` until they meet. Cells on the right come
 * up in reverse, and wait below `top`. */
static inline void fill_gap(struct spread *spread, uint32_t left, struct cell *top)
{
	const struct site *sites = spread->sites;
	struct cell *waiting = top;
	uint32_t right = left + 1;
	struct moment meeting;

	for (;;) {
		struct moment on_left = overtaken(spread, left, LEFT);
		struct moment on_right = overtaken(spread, right, RIGHT);

		meeting = (struct moment){ sites[right].position - sites[left].position,
					   speed_of(spread, left) + speed_of(spread, right) };
		if (is_before(on_left, meeting) && !is_before(on_right, on_left)) {
			uint64_t start = sites[left].position + reach(spread, left, on_left);

			left = sites[left].overtaker[LEFT];
			add_cell(spread, start, sites[left].owner);
		} else if (is_before(on_right, meeting)) {
			*--waiting = (struct cell){ sites[right].position -
							    reach(spread, right, on_right),
						    sites[right].owner };
			right = sites[right].overtaker[RIGHT];
		} else {
			break;
		}
	}
	add_cell(spread, sites[left].position + reach(spread, left, meeting), sites[right].owner);
	for (; waiting < top; waiting++)
		add_cell(spread, waiting->start, waiting->owner);
}

void field_spread(struct field *field, const uint64_t *speeds)
{
	struct spread spread = { field->sites, speeds, field->cells, field->cells };
	uint32_t last = field->site_count - 1;

	field->sites[0].overtaker[LEFT] = 0;
	field->sites[last].overtaker[RIGHT] = last;
	for (uint32_t i = 1; i < last; i++) {
		field->sites[i].overtaker[LEFT] = find_overtaker(&spread, i, LEFT);
		field->sites[last - i].overtaker[RIGHT] = find_overtaker(&spread, last - i, RIGHT);
	}
	for (uint32_t i = 0; i < last; i++)
		fill_gap(&spread, i, field->cells + 2 * (size_t)field->site_count);
	field->cell_count = spread.end - spread.cells - 1;
}
