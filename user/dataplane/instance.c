#include "dataplane/instance.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <net/if.h>
#include <unistd.h>

#include "dataplane/attach.h"
#include "dataplane/upgrade.h"

/* A balancer program, and what every layout says first. */
struct program {
	int fd;
	uint64_t instance, version;
};

uint64_t instance_of(const char *state_dir)
{
	g_autofree char *real = realpath(state_dir, nullptr);
	g_autofree char *absolute = g_canonicalize_filename(state_dir, nullptr);

	return name_hash(real ? real : absolute);
}

static struct program identify(int fd)
{
	struct program program = { fd };
	struct mapping mapping = { 0 };

	if (fd >= 0 && mapping_open(&mapping, attach_find_map(fd, map_names[MAP_STATE]), nullptr)) {
		const struct shared *shared = mapping.memory;

		program = (struct program){ fd, shared->instance, shared->version };
	}
	mapping_close(&mapping);
	return program;
}

uint64_t instance_of_program(int program)
{
	return identify(program).instance;
}

/* Takes the descriptor. An upgrade that was cut short leaves programs of two layouts, and then the
 * newer one knows more. Of equals the last wins, since a program outlives its interface by a
 * moment.
 */
static void consider(struct program *best, int fd)
{
	struct program other = identify(fd);

	if (other.instance == best->instance && other.version >= best->version) {
		fd = best->fd;
		*best = other;
	}
	close_descriptor(&fd);
}

static void find_on_interfaces(struct program *best)
{
	struct if_nameindex *links = if_nameindex();

	for (struct if_nameindex *link = links;
	     link && link->if_index && best->version != LAYOUT_VERSION; link++)
		consider(best, attach_query(BALANCER_PROGRAM, (int)link->if_index, nullptr));
	if (links)
		if_freenameindex(links);
}

static void find_anywhere(struct program *best)
{
	for (uint32_t id = 0; !bpf_prog_get_next_id(id, &id);) {
		struct bpf_prog_info info = { 0 };
		uint32_t size = sizeof(info);
		int fd = bpf_prog_get_fd_by_id(id);

		if (fd >= 0 && !bpf_obj_get_info_by_fd(fd, &info, &size) &&
		    !strcmp(info.name, BALANCER_PROGRAM))
			consider(best, fd);
		else if (fd >= 0)
			close(fd);
	}
}

bool dataplane_find(uint64_t instance, bool anywhere, struct dataplane **found, GError **error)
{
	struct program program = { -1, instance };
	uint32_t id;

	*found = nullptr;
	if (bpf_prog_get_next_id(0, &id) && errno != ENOENT)
		return fail(error, "the kernel refuses BPF: %m; run this as root");
	find_on_interfaces(&program);
	if (program.fd < 0 && anywhere)
		find_anywhere(&program);
	if (program.fd < 0)
		return true;
	if (program.version == LAYOUT_VERSION)
		*found = dataplane_of_program(program.fd, error);
	else if (program.version == RELEASED_LAYOUT)
		*found = dataplane_upgrade(program.fd, error);
	else
		fail(error,
		     "the attached program has map layout %" G_GUINT64_FORMAT
		     " and this binary reads layouts %d and %d; use the ringlb that attached it, "
		     "or "
		     "run `ringlb detach`",
		     program.version, RELEASED_LAYOUT, LAYOUT_VERSION);
	close(program.fd);
	return *found;
}

struct dataplane *dataplane_open(const char *state_dir, GError **error)
{
	struct dataplane *dataplane;

	if (!dataplane_find(instance_of(state_dir), true, &dataplane, error))
		return nullptr;
	if (dataplane && dataplane->root)
		return dataplane;
	dataplane_close(dataplane);
	return fail_null(error, "nothing is forwarding for %s; start it with `ringlb run CONFIG`",
			 state_dir);
}
