/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The balancer's maps, and checked ways into the root. */
#pragma once

#include <linux/bpf.h>
#include <linux/in.h>
#include <linux/in6.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "activity.h"
#include "cache.h"
#include "shared.h"
#include "table.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define READ_ONCE(place) (*(const volatile typeof(place) *)&(place))
#define fence() __asm__ volatile("" ::: "memory") /* binds only the compiler */
#define compute_here(value) __asm__ volatile("" : "+r"(value))

/* Orders the loads before it with those after it. x86 does that by itself. BPF has no barrier
 * instruction, but other CPUs compile an atomic exchange to a full barrier. Stores are ordered by
 * the compare-and-swap that publishes them. */
INLINE void read_barrier(void)
{
#ifdef __TARGET_ARCH_x86
	fence();
#else
	__u32 word = 0;

	__sync_lock_test_and_set(&word, 0);
	__asm__ volatile("" : : "r"(&word) : "memory");
#endif
}

/* The verifier checks such a function once, on its own, so rare paths do not multiply the states of
 * the common one. In return it assumes that any pointer argument may be nullptr. */
#define GLOBAL_FUNC __attribute__((noinline))

/* Sizes stand in for types, which would drag the whole layout into the map's BTF. */
#define ARRAY_OF(value, entries, flags)                                                            \
	__uint(type, BPF_MAP_TYPE_ARRAY);                                                          \
	__uint(max_entries, entries);                                                              \
	__uint(map_flags, BPF_F_MMAPABLE | (flags));                                               \
	__uint(key_size, sizeof(__u32));                                                           \
	__uint(value_size, sizeof(value))

#define MAPS_OF(value, entries, flags)                                                             \
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);                                                  \
	__uint(max_entries, entries);                                                              \
	__uint(key_size, sizeof(__u32));                                                           \
	__array(values, struct { ARRAY_OF(value, 1, flags); })

/* Replacing this map's one entry is the atomic swap. */
struct {
	MAPS_OF(struct root, 1, 0);
} roots SEC(".maps");

struct {
	MAPS_OF(struct chunk, ARENA_SLOTS, BPF_F_INNER_MAP);
} arenas SEC(".maps");

struct {
	MAPS_OF(union bucket, TABLE_SLOTS, BPF_F_INNER_MAP);
} tables SEC(".maps");

struct {
	ARRAY_OF(struct cpu, 1, 0); /* the loader sets the number of entries */
} cpus SEC(".maps");

struct {
	MAPS_OF(struct counter_page, COUNTER_PAGES, 0); /* each has an entry for every CPU */
} counter_pages SEC(".maps");

struct {
	MAPS_OF(struct activity, 1, 0); /* empty unless a rule remembers something */
} activity SEC(".maps");

struct {
	MAPS_OF(struct cache_line, CACHE_KINDS, BPF_F_INNER_MAP);
} caches SEC(".maps");

/* Wakes the controller to see whether a flow table has to grow. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 12);
} new_flows SEC(".maps");

/* Copies of NAT entries, for user/backends/nat_gc.c. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 17);
} nat_notices SEC(".maps");

/* Flows that the host forwards from an address of its own, as it does when it masquerades
 * containers, have no socket. This has a deadline for each, by the hash of its replies. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 11);
	__type(key, __u64);
	__type(value, __u32);
} masqueraded SEC(".maps");

struct {
	ARRAY_OF(struct shared, 1, 0);
} shared SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1 << 16);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct hot_key);
	__type(value, struct hot_slot);
} hot_slots SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 19);
} traces SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 20);
} oversized SEC(".maps");

/* The program is loaded once for each interface. */
const volatile __u32 this_interface;
const volatile __u32 probe_cpu;
const volatile bool must_wake_peer;

/* An index that the verifier can see is in bounds. `size` is a power of two. */
INLINE __u64 within(__u64 index, __u64 size)
{
	if (!__builtin_constant_p(index))
		opaque(index);
	return index & (size - 1);
}

/* An instruction reaches only 32 KiB past a pointer. This has clang find a slot of the root once,
 * and not again for each member. */
#define SLOT_AT(array, index, size)                                                                \
	({                                                                                         \
		const typeof((array)[0]) *slot_ = &(array)[within(index, size)];                   \
		opaque(slot_);                                                                     \
		slot_;                                                                             \
	})

INLINE void *element(void *map, __u32 index)
{
	return bpf_map_lookup_elem(map, &index);
}

INLINE void *inner_element(void *maps, __u32 slot, __u32 index)
{
	void *map = element(maps, slot);

	return map ? element(map, index) : nullptr;
}

INLINE const struct rule *rule_at(const struct root *root, __u32 rule)
{
	return &root->rules[within(rule, RULE_SLOTS)];
}

INLINE const struct backend_slot *backend_at(const struct root *root, __u32 backend)
{
	return SLOT_AT(root->backends, backend, BACKEND_SLOTS);
}

INLINE const struct path *path_to(const struct root *root, const struct backend_slot *backend)
{
	return SLOT_AT(root->paths, backend->path, PATH_SLOTS);
}

INLINE const struct interface *interface_at(const struct root *root, __u32 interface)
{
	return SLOT_AT(root->interfaces, interface, INTERFACE_SLOTS);
}

INLINE bool is_down(const struct root *root, __u32 backend)
{
	return backend_at(root, backend)->flags & BACKEND_DOWN;
}

INLINE __u32 read_clock(void)
{
	return bpf_ktime_get_coarse_ns() >> TICK_SHIFT;
}

/* The kernel inlines the reading of jiffies, and the coarse clock moves only when they do. */
INLINE __u32 tick_now(struct cpu *cpu)
{
	__u32 jiffies = bpf_jiffies64();

	if (unlikely(cpu->jiffies != jiffies)) {
		cpu->jiffies = jiffies;
		cpu->tick = read_clock();
	}
	return cpu->tick;
}

INLINE bool rate_limit_allows(struct rate_limit *limit, __u32 now, __u32 per_tick)
{
	if (limit->tick != now)
		*limit = (struct rate_limit){ .tick = now };
	return limit->used++ < per_tick;
}

INLINE int drop(enum drop_reason reason)
{
	return OUTCOME(XDP_DROP, reason);
}

INLINE bool is_sent(int outcome)
{
	return !OUTCOME_REASON(outcome);
}

INLINE void count(struct traffic *traffic, __u32 bytes)
{
	traffic->packets++;
	traffic->bytes += bytes;
}

INLINE void count_in_page(__u32 counter, __u32 bytes)
{
	struct counter_page *page =
		inner_element(&counter_pages, counter / PAGE_COUNTERS, bpf_get_smp_processor_id());

	if (page)
		count(&page->counters[within(counter, PAGE_COUNTERS)], bytes);
}

INLINE void count_service(struct cpu *cpu, const struct rule *rule, enum direction direction,
			  __u32 bytes)
{
	__u64 service = rule->service;

	opaque(service);
	if (likely(service < INLINE_SERVICES))
		count(&cpu->services[service][direction], bytes);
	else
		count_in_page(SERVICE_COUNTER(service, direction), bytes);
}

INLINE void count_request(struct cpu *cpu, const struct rule *rule, __u32 backend, __u32 bytes)
{
	count_service(cpu, rule, REQUESTS, bytes);
	if (unlikely(rule->flags & RULE_PAGED_BACKENDS))
		count_in_page(BACKEND_COUNTER(backend), bytes);
	else
		count(&cpu->backends[within(backend, INLINE_BACKENDS)], bytes);
}

GLOBAL_FUNC int count_opened_in_page(__u32 backend)
{
	struct counter_page *page =
		inner_element(&counter_pages, OPENED_COUNTER(backend) / PAGE_COUNTERS,
			      bpf_get_smp_processor_id());

	if (page)
		++*opened_in(&page->counters[within(OPENED_COUNTER(backend), PAGE_COUNTERS)],
			     backend);
	return 0;
}

/* Counts a NAT flow, or under direct return a SYN. */
INLINE void count_opened(struct cpu *cpu, __u32 backend)
{
	if (likely(backend < INLINE_BACKENDS))
		++*opened_in(&cpu->opened[within(backend / 2, INLINE_BACKENDS / 2)], backend);
	else
		count_opened_in_page(backend);
}
