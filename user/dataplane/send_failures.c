#include "dataplane/send_failures.h"

#include <bpf/bpf.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dataplane/attach.h"
#include "send_failures.skel.h"

enum { PROGRAM_COUNT = sizeof(((struct send_failures_bpf *)0)->links) / sizeof(struct bpf_link *) };

struct send_failures {
	struct send_failures_bpf *skeleton;
	uint64_t instance;
	bool pinned;
};

static char *pin_path(uint64_t instance, int program)
{
	return g_strdup_printf("/sys/fs/bpf/ringlb_%016" PRIx64 "_%d", instance, program);
}

void send_failures_stop(uint64_t instance)
{
	for (int i = 0; i < PROGRAM_COUNT; i++) {
		g_autofree char *path = pin_path(instance, i);

		unlink(path);
	}
}

static bool load(struct send_failures_bpf *skeleton, const struct dataplane *dataplane,
		 GError **error)
{
	struct stat namespace;

	if (!skeleton || !reuse_maps(dataplane, skeleton->obj))
		return fail(error, "cannot open the BPF object: %m");
	if (stat("/proc/thread-self/ns/net", &namespace))
		return fail(error, "cannot read /proc/thread-self/ns/net: %m");
	skeleton->rodata->namespace_inode = namespace.st_ino;
	return load_object(skeleton->obj, error);
}

struct send_failures *send_failures_start(const struct dataplane *dataplane, GError **error)
{
	struct send_failures failures = { send_failures_bpf__open(), dataplane->instance };

	if (!load(failures.skeleton, dataplane, error) ||
	    (send_failures_bpf__attach(failures.skeleton) &&
	     !fail(error, "cannot attach to the kernel's XDP tracepoints: %m"))) {
		send_failures_bpf__destroy(failures.skeleton);
		return nullptr;
	}
	return g_memdup2(&failures, sizeof(failures));
}

void send_failures_free(struct send_failures *failures)
{
	if (failures)
		send_failures_bpf__destroy(failures->skeleton);
	g_free(failures);
}

static void replace_pins(struct send_failures *failures)
{
	send_failures_stop(failures->instance);
	for (int i = 0; i < PROGRAM_COUNT; i++) {
		g_autofree char *path = pin_path(failures->instance, i);

		bpf_obj_pin(bpf_link__fd(*failures->skeleton->skeleton->progs[i].link), path);
	}
	failures->pinned = true;
}

void send_failures_watch(struct send_failures *failures, GHashTable *devices)
{
	int map = bpf_map__fd(failures->skeleton->maps.watched);
	const uint8_t present = 1;
	GHashTableIter each;
	uint32_t device, next;
	void *key;

	for (bool more = !bpf_map_get_next_key(map, nullptr, &next); more;) {
		device = next;
		more = !bpf_map_get_next_key(map, &device, &next);
		if (!g_hash_table_contains(devices, GUINT_TO_POINTER(device)))
			bpf_map_delete_elem(map, &device);
	}
	for (g_hash_table_iter_init(&each, devices);
	     g_hash_table_iter_next(&each, &key, nullptr);) {
		device = GPOINTER_TO_UINT(key);
		bpf_map_update_elem(map, &device, &present, BPF_NOEXIST);
	}
	if (!failures->pinned)
		replace_pins(failures);
}
