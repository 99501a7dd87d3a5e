/* Byte queues on a pool of blocks that each thread keeps for itself. An empty queue holds no
 * memory, so an idle connection costs none, and a busy one gets a block that is still in cache. */
#pragma once

#include <glib.h>
#include <stdint.h>
#include <string.h>

enum { CACHE_LINE = 64 };

void *pool_take(size_t size);
/* `size` is what was asked for. */
void pool_give(void *block, size_t size);
/* Frees this thread's spare blocks: all, or those that it has not needed since the last call. */
void pool_trim(bool all);
/* Bytes that all threads hold, spare blocks included. */
size_t pool_total(void);
/* Counts memory that is held elsewhere towards that total, or with a minus no longer. */
void pool_charge(int64_t bytes);

struct buffer {
	char *block;
	size_t start, end, capacity;
	bool lent; /* the block is part of the buffer's owner, not from the pool */
};

void buffer_grow(struct buffer *buffer, size_t room);

static inline char *buffer_data(const struct buffer *buffer)
{
	return buffer->block ? buffer->block + buffer->start : "";
}

static inline size_t buffer_size(const struct buffer *buffer)
{
	return buffer->end - buffer->start;
}

static inline void buffer_clear(struct buffer *buffer)
{
	if (buffer->block && !buffer->lent)
		pool_give(buffer->block, buffer->capacity);
	*buffer = (struct buffer){ 0 };
}

typedef struct buffer Buffer;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Buffer, buffer_clear)

/* Where the next `room` bytes go. */
static inline char *buffer_reserve(struct buffer *buffer, size_t room)
{
	if (!buffer->block || buffer->capacity - buffer->end < room)
		buffer_grow(buffer, room);
	return buffer->block + buffer->end;
}

enum { USUAL_READ = 64 << 10, SMALLEST_READ = 16 << 10, LARGEST_STEP = 2 << 20 };

/* Where to read to, when the message at the front is `needed` bytes long at least. The buffer grows
 * with the bytes received, not with the length that the peer announces, so a short header cannot
 * make it allocate much. */
static inline char *buffer_reserve_input(struct buffer *input, size_t needed)
{
	size_t size = buffer_size(input), missing = needed > size ? needed - size : 0;
	size_t step = size < USUAL_READ ? USUAL_READ : MAX(size, LARGEST_STEP);

	if (!size)
		return buffer_reserve(input, USUAL_READ);
	if (missing && input->capacity - input->end >= MIN(missing, USUAL_READ))
		return buffer_reserve(input, 1);
	return buffer_reserve(input, MAX(MIN(missing, step), SMALLEST_READ));
}

/* Adds `size` bytes for the caller to fill. */
static inline void *buffer_extend(struct buffer *buffer, size_t size)
{
	char *at = buffer_reserve(buffer, size);

	buffer->end += size;
	return at;
}

static inline void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
	if (size)
		memcpy(buffer_extend(buffer, size), data, size);
}

static inline void buffer_consume(struct buffer *buffer, size_t size)
{
	buffer->start += size;
	if (buffer->start == buffer->end)
		buffer_clear(buffer);
}

/* Moves what is left to a smaller block, if the block is far too large for `needed` bytes. */
void buffer_shrink(struct buffer *buffer, size_t needed);
/* Appends all of `from`, without a copy if `to` is empty. */
void buffer_move(struct buffer *to, struct buffer *from);

/* One whole message at the front of a buffer. */
struct io_frame {
	const char *data;
	size_t size;
	struct buffer *source; /* nullptr once the message has left it */
};

enum { WORTH_HANDING_OVER = 32 << 10 };

bool frame_hand_over(struct io_frame *frame, struct buffer *to);

/* Appends the message to `to`. A large one takes its block along rather than being copied; either
 * way frame->data stays valid. */
static inline void frame_keep(struct io_frame *frame, struct buffer *to)
{
	if (frame->size < WORTH_HANDING_OVER || !frame_hand_over(frame, to))
		buffer_append(to, frame->data, frame->size);
}

static inline void frame_finish(struct io_frame *frame)
{
	if (frame->source)
		buffer_consume(frame->source, frame->size);
}
