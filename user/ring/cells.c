#include "ring/cells.h"

#include "ring/prefault.h"

struct site {
	uint64_t position;
	uint32_t owner;
	/* Of the sites on its right, the first whose front passes its own; itself if none does. */
	uint32_t overtaker;
};

/* A time, as a fraction. A speed of 0 means never. */
struct moment {
	uint64_t distance, speed;
};

/* A pass over the sites keeps a stack of fronts: that of the last site, under it the one that
 * overtakes it, and so on. Those are a convex hull, so the pass takes linear time. */
struct front {
	uint64_t position, speed;
	struct moment overtaken;
	uint32_t site;
};

struct spread {
	const struct site *sites;
	const uint64_t *speeds;
	struct cell *cells, *end;
};

bool field_init(struct field *field, uint32_t count, uint32_t owners)
{
	/* A sentinel site of speed 0 at each end avoids special cases there. */
	*field = (struct field){ .site_count = count + 2, .owners = owners };
	field->sites = malloc(field->site_count * sizeof(struct site));
	/* Two sites never alternate twice, which bounds the cells at two a site. */
	field->cells = malloc((2 * (size_t)field->site_count + LOOK_AHEAD) * sizeof(struct cell));
	/* Each front is faster than the one above it. */
	field->fronts = malloc((owners + 2) * sizeof(struct front));
	if (!field->sites || !field->cells || !field->fronts)
		return false;
	prefault(field->sites, field->site_count * sizeof(struct site));
	prefault(field->cells, field->site_count * sizeof(struct cell));
	return true;
}

void field_set_points(struct field *field, const struct arc *points)
{
	struct site *sites = field->sites;
	uint32_t count = field->site_count - 2;

	sites[0] = (struct site){ 0, field->owners };
	sites[count + 1] = (struct site){ FINE_SIZE, field->owners, count + 1 };
	for (uint32_t i = 0; i < count; i++) {
		uint64_t position = (uint64_t)points[i].start << FINE_BITS;

		/* Points that collide stand side by side, so each keeps a cell. */
		if (i && points[i].start == points[i - 1].start) {
			position = MIN(sites[i].position + 1, position + FINE_UNIT - 1);
			field->collisions++;
		}
		sites[i + 1] = (struct site){ position, points[i].owner };
	}
}

void field_keep_cells(struct field *field)
{
	free(field->sites);
	free(field->fronts);
	field->sites = nullptr;
	field->fronts = nullptr;
}

void field_clear(struct field *field)
{
	field_keep_cells(field);
	free(field->cells);
}

/* Two moments that are never are equal, whatever their distances. */
static inline bool is_before(struct moment a, struct moment b)
{
	return a.speed && (!b.speed || (unsigned __int128)a.distance * b.speed <
					       (unsigned __int128)b.distance * a.speed);
}

/* When the front of `fast` passes that of `slow`. */
static inline struct moment passing(const struct front *slow, const struct front *fast)
{
	return (struct moment){ labs((int64_t)(slow->position - fast->position)),
				fast->speed - slow->speed };
}

static inline struct front front_of(const struct spread *spread, uint32_t site)
{
	return (struct front){ spread->sites[site].position,
			       spread->speeds[spread->sites[site].owner], .site = site };
}

/* Drops the fronts that will never pass that one, and returns the new top. */
static inline struct front *push_front(struct front *bottom, struct front *top, struct front front)
{
	for (; top > bottom; top--) {
		if (top->speed > front.speed && !is_before(top->overtaken, passing(&front, top))) {
			front.overtaken = passing(&front, top);
			break;
		}
	}
	*++top = front;
	return top;
}

static inline struct front right_front(const struct spread *spread, uint32_t site)
{
	struct front front = front_of(spread, site);
	struct front overtaker = front_of(spread, spread->sites[site].overtaker);

	front.overtaken = passing(&front, &overtaker);
	return front;
}

static inline uint64_t reach(const struct front *front, struct moment moment)
{
	if (moment.speed == 2 * front->speed) /* the usual case, which needs no division */
		return moment.distance / 2;
	return multiply_divide(moment.distance, front->speed, moment.speed);
}

/* Adds a cell, in place of the last one if that leaves it empty. */
static inline void add_cell(struct spread *spread, uint64_t start, uint32_t owner)
{
	if (spread->end > spread->cells && spread->end[-1].start >= start)
		start = (--spread->end)->start;
	if (spread->end == spread->cells || spread->end[-1].owner != owner)
		*spread->end++ = (struct cell){ start, owner };
}

/* Follows the two fronts that close a gap until they meet. `left` is the top of its stack. Cells on
 * the right come up in reverse, and wait below `top`. */
static inline void fill_gap(struct spread *spread, const struct front *left, struct front right,
			    struct cell *top)
{
	const struct site *sites = spread->sites;
	struct cell *waiting = top;
	struct moment meeting;

	for (;;) {
		meeting = (struct moment){ right.position - left->position,
					   left->speed + right.speed };
		if (is_before(left->overtaken, meeting) &&
		    !is_before(right.overtaken, left->overtaken)) {
			add_cell(spread, left->position + reach(left, left->overtaken),
				 sites[left[-1].site].owner);
			left--;
		} else if (is_before(right.overtaken, meeting)) {
			*--waiting = (struct cell){ right.position - reach(&right, right.overtaken),
						    sites[right.site].owner };
			right = right_front(spread, sites[right.site].overtaker);
		} else {
			break;
		}
	}
	add_cell(spread, left->position + reach(left, meeting), sites[right.site].owner);
	for (; waiting < top; waiting++)
		add_cell(spread, waiting->start, waiting->owner);
}

void field_spread(struct field *field, const uint64_t *speeds)
{
	struct spread spread = { field->sites, speeds, field->cells, field->cells };
	struct front *bottom = field->fronts, *top = bottom;
	struct cell *room = field->cells + 2 * (size_t)field->site_count;
	uint32_t last = field->site_count - 1;

	for (uint32_t i = last - 1; i; i--) {
		__builtin_prefetch(&speeds[field->sites[MAX(i, LOOK_AHEAD) - LOOK_AHEAD].owner]);
		top = push_front(bottom, top, front_of(&spread, i));
		field->sites[i].overtaker = top - 1 > bottom ? top[-1].site : i;
	}
	top = push_front(bottom, bottom, front_of(&spread, 0));
	for (uint32_t i = 1; i <= last; i++) {
		__builtin_prefetch(&speeds[field->sites[MIN(i + LOOK_AHEAD, last)].owner]);
		fill_gap(&spread, top, right_front(&spread, i), room);
		top = push_front(bottom, top, front_of(&spread, i));
	}
	memset(spread.end, 0, LOOK_AHEAD * sizeof(struct cell));
	field->cell_count = spread.end - spread.cells - 1;
}
