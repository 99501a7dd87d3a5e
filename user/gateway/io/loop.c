#include "gateway/io/loop.h"

#include <sys/epoll.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { TIMER_SLACK_NANOSECONDS = 1000, MAX_EVENTS = 256 };

static void read_clock(struct loop *loop)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	loop->now = now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

bool loop_open(struct loop *loop)
{
	read_clock(loop);
	loop->epoll = epoll_create1(EPOLL_CLOEXEC);
	return loop->epoll >= 0;
}

void loop_close(struct loop *loop)
{
	close(loop->epoll);
}

bool loop_enter(struct loop *loop, bool io_uring)
{
	prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NANOSECONDS);
	return !io_uring || io_batch_open(&loop->batch);
}

void loop_leave(struct loop *loop)
{
	io_batch_close(&loop->batch);
}

void loop_wait(struct loop *loop, int milliseconds)
{
	struct epoll_event events[MAX_EVENTS];

	if (milliseconds && gathering_pause(&loop->gathering))
		g_usleep(gathering_pause(&loop->gathering));

	int ready = epoll_wait(loop->epoll, events, MAX_EVENTS, milliseconds);

	gathering_note_turn(&loop->gathering, MAX(ready, 0));
	read_clock(loop);
	for (int i = 0; i < ready; i++)
		stream_note(events[i].data.ptr, events[i].events);
}
