#include "gateway/io/gathering.h"

#include <glib.h>

enum { CROWD = 16, SMALL_TURN = 32, REVIEW_MICROSECONDS = 100000 };
/* The pause is this share of the usual wait. */
enum { WAIT_SHARE = 8, LONGEST_PAUSE = 500 };
/* With this many events between reviews, the CPU is worth a short pause even if nodes are quick. */
enum { BUSY_EVENTS = 4000, BUSY_PAUSE = 50 };
enum { MEDIAN_STEP = 64 };

void gathering_note_turn(struct gathering *gathering, uint32_t events)
{
	gathering->last_events = events;
	gathering->events += events;
}

/* Steps of a fixed share settle where half of the waits are longer, however long those are. */
void gathering_note_wait(struct gathering *gathering, int64_t wait)
{
	uint32_t usual = gathering->usual_wait, step = usual / MEDIAN_STEP + 1;

	gathering->usual_wait = wait > usual ? MIN(usual + step, WAIT_SHARE * LONGEST_PAUSE)
					     : usual - MIN(step, usual);
}

void gathering_review(struct gathering *gathering, uint32_t active_peers)
{
	uint32_t pause = MAX(gathering->usual_wait / WAIT_SHARE,
			     gathering->events >= BUSY_EVENTS ? BUSY_PAUSE : 0);
	bool gathers_any = (uint64_t)gathering->events * pause >= REVIEW_MICROSECONDS;

	gathering->pause = active_peers >= CROWD && gathers_any ? pause : 0;
	gathering->events = 0;
}

uint32_t gathering_pause(const struct gathering *gathering)
{
	return gathering->last_events < SMALL_TURN ? gathering->pause : 0;
}
