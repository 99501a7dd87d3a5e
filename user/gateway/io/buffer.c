#include "gateway/io/buffer.h"

#include <malloc.h>
#include <stdatomic.h>

/* Blocks of 64 bytes to 4 MiB come in powers of two. Larger ones are exact, and never spare. */
enum { SMALLEST_SHIFT = 6, LARGEST_SHIFT = 22, LARGEST = 1 << LARGEST_SHIFT };
enum { PREFETCHED = 512 };

#ifdef __SANITIZE_ADDRESS__
enum { MAX_SPARE = 0 }; /* a spare block would hide a use after free */
#else
enum { MAX_SPARE = 128 << 20 };
#endif

struct free_block {
	struct free_block *next;
};

struct free_list {
	struct free_block *first;
	size_t count, fewest; /* `fewest` since the last trim */
};

static _Thread_local struct free_list free_lists[LARGEST_SHIFT + 1];
static _Thread_local size_t spare_bytes;
static atomic_size_t total;

static unsigned shift_for(size_t size)
{
	return 64 - __builtin_clzll((MAX(size, 1) - 1) | ((1 << SMALLEST_SHIFT) - 1));
}

static size_t rounded(size_t size)
{
	return size > LARGEST ? size : (size_t)1 << shift_for(size);
}

static void *pop_free(unsigned shift)
{
	struct free_list *list = &free_lists[shift];
	struct free_block *block = list->first;

	list->first = block->next;
	for (size_t at = 0; list->first && at < MIN((size_t)1 << shift, PREFETCHED);
	     at += CACHE_LINE)
		__builtin_prefetch((char *)list->first + at, true);
	list->count--;
	list->fewest = MIN(list->fewest, list->count);
	spare_bytes -= (size_t)1 << shift;
	return block;
}

static void release(void *block, size_t size)
{
	total -= size;
	g_free(block);
}

void *pool_take(size_t size)
{
	if (size <= LARGEST && free_lists[shift_for(size)].first)
		return pop_free(shift_for(size));
	total += rounded(size);
	return g_malloc(rounded(size));
}

void pool_give(void *block, size_t size)
{
	if (size > LARGEST || spare_bytes + size > MAX_SPARE) {
		release(block, rounded(size));
		return;
	}

	struct free_list *list = &free_lists[shift_for(size)];
	struct free_block *spare = block;

	spare->next = list->first;
	list->first = spare;
	list->count++;
	spare_bytes += rounded(size);
}

void pool_trim(bool all)
{
	size_t before = spare_bytes;

	for (unsigned shift = SMALLEST_SHIFT; shift <= LARGEST_SHIFT; shift++) {
		struct free_list *list = &free_lists[shift];

		for (size_t unused = all ? list->count : list->fewest; unused; unused--)
			release(pop_free(shift), (size_t)1 << shift);
		list->fewest = list->count;
	}
	if (before - spare_bytes >= LARGEST)
		malloc_trim(0);
}

size_t pool_total(void)
{
	return atomic_load_explicit(&total, memory_order_relaxed);
}

void pool_charge(int64_t bytes)
{
	total += bytes;
}

void buffer_grow(struct buffer *buffer, size_t room)
{
	size_t size = buffer_size(buffer);
	/* A quarter to spare keeps the copying linear. */
	size_t capacity = rounded(size + MAX(room, size / 4));

	if (buffer->capacity > LARGEST && !buffer->start) {
		total += capacity - buffer->capacity;
		buffer->block = g_realloc(buffer->block, capacity);
		buffer->capacity = capacity;
		return;
	}

	struct buffer grown = { pool_take(capacity), 0, size, capacity };

	if (buffer->block)
		memcpy(grown.block, buffer->block + buffer->start, size);
	buffer_clear(buffer);
	*buffer = grown;
}

void buffer_shrink(struct buffer *buffer, size_t needed)
{
	struct buffer shrunk = { 0 };

	if (MAX(MAX(buffer_size(buffer), needed), 1 << SMALLEST_SHIFT) >= buffer->capacity / 8)
		return;
	buffer_append(&shrunk, buffer_data(buffer), buffer_size(buffer));
	buffer_clear(buffer);
	*buffer = shrunk;
}

void buffer_move(struct buffer *to, struct buffer *from)
{
	if (to->block || from->lent) {
		buffer_append(to, buffer_data(from), buffer_size(from));
		buffer_clear(from);
	} else {
		*to = *from;
		*from = (struct buffer){ 0 };
	}
}

bool frame_hand_over(struct io_frame *frame, struct buffer *to)
{
	struct buffer *source = frame->source;

	if (!source || buffer_size(to) || frame->size < source->capacity / 4)
		return false;
	buffer_clear(to);
	buffer_move(to, source);
	buffer_append(source, frame->data + frame->size, buffer_size(to) - frame->size);
	to->end = to->start + frame->size;
	frame->source = nullptr;
	return true;
}
