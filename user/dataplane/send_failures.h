/* Loads bpf/send_failures.bpf.c, which counts the frames that the kernel fails to send for XDP. */
#pragma once

#include "dataplane/maps.h"

/* They count nothing until send_failures_watch(). */
struct send_failures *send_failures_start(const struct dataplane *dataplane, GError **error);
void send_failures_free(struct send_failures *failures);

/* Counts the frames that arrived on these devices, and no others. They are a set of indexes. The
 * first call replaces the instance's earlier programs. They are pinned if /sys/fs/bpf is mounted,
 * and then go on counting after send_failures_free(). */
void send_failures_watch(struct send_failures *failures, GHashTable *devices);

/* Removes the pins. */
void send_failures_stop(uint64_t instance);
