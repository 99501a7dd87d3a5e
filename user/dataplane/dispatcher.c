#include "dataplane/dispatcher.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <glib.h>
#include <linux/if_link.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "dataplane/refusal.h"
#include "dispatcher_probe.skel.h"

enum { NO_INTERFACE = -1, LOOPBACK = 1 };

/* libxdp loads a program only on its way to attaching it, so it is given nowhere to attach it. */
int dispatcher_load(struct xdp_program *program)
{
	refusal_listen();
	int code = -xdp_program__attach(program, NO_INTERFACE, XDP_MODE_SKB, 0);

	return xdp_program__id(program) ? 0 : code;
}

/* An object whose load failed cannot be loaded again in another way, so a stand-in goes first. */
static bool holds_probe(void)
{
	refusal_listen();
	struct dispatcher_probe_bpf *probe = dispatcher_probe_bpf__open();

	if (!probe)
		return false;
	DECLARE_LIBXDP_OPTS(xdp_program_opts, options, .obj = probe->obj);
	struct xdp_program *program = xdp_program__create(&options);
	bool held = program && !dispatcher_load(program) &&
		    bpf_program__type(probe->progs.ringlb_resize) == BPF_PROG_TYPE_EXT;

	xdp_program__close(program);
	dispatcher_probe_bpf__destroy(probe);
	return held;
}

bool dispatcher_is_usable(void)
{
	static bool known, usable;

	if (!known)
		usable = holds_probe();
	known = true;
	return usable;
}

/* Where a dispatcher's programs are pinned, by libxdp's published protocol. */
static char *pin_folder(int ifindex, const struct xdp_multiprog *dispatcher)
{
	return g_strdup_printf("%s/xdp/dispatch-%d-%u", g_getenv(XDP_BPFFS_ENVVAR) ?: "/sys/fs/bpf",
			       ifindex, xdp_program__id(xdp_multiprog__main_prog(dispatcher)));
}

/* Lets the kernel free a dispatcher that no interface runs. */
static void unpin(const char *folder)
{
	g_autoptr(GDir) pins = g_dir_open(folder, 0, nullptr);

	for (const char *name; pins && (name = g_dir_read_name(pins));) {
		g_autofree char *path = g_build_filename(folder, name, nullptr);

		unlink(path);
	}
	rmdir(folder);
}

int dispatcher_swap(int ifindex, const struct xdp_multiprog *old, const struct xdp_program *program,
		    enum xdp_attach_mode mode)
{
	const struct xdp_program *running = old ? xdp_multiprog__main_prog(old) : nullptr;
	LIBBPF_OPTS(bpf_xdp_attach_opts, options,
		    .old_prog_fd = running ? xdp_program__fd(running) : 0);
	uint32_t flags = (mode == XDP_MODE_SKB ? XDP_FLAGS_SKB_MODE : XDP_FLAGS_DRV_MODE) |
			 (running ? XDP_FLAGS_REPLACE : XDP_FLAGS_UPDATE_IF_NOEXIST);
	int code = -bpf_xdp_attach(ifindex, xdp_program__fd(program), flags, &options);

	if (!code && running && !xdp_multiprog__is_legacy(old)) {
		g_autofree char *folder = pin_folder(ifindex, old);

		unpin(folder);
	}
	return code;
}

struct build {
	struct xdp_program **programs;
	size_t count;
	struct xdp_multiprog *made;
	int code;
};

/* libxdp builds a dispatcher only on an interface. This thread gives it the loopback of a network
 * namespace that carries no traffic, and ends with the thread. */
static void *build_aside(void *data)
{
	struct build *build = data;

	build->code = unshare(CLONE_NEWNET)
			      ? errno
			      : -xdp_program__attach_multi(build->programs, build->count, LOOPBACK,
							   XDP_MODE_SKB, 0);
	if (!build->code) {
		build->made = xdp_multiprog__get_from_ifindex(LOOPBACK);
		build->code = (int)-libxdp_get_error(build->made);
	}
	return nullptr;
}

int dispatcher_rebuild(int ifindex, const struct xdp_multiprog *old, struct xdp_program **programs,
		       size_t count)
{
	struct build build = { programs, count };

	refusal_listen();
	g_thread_join(g_thread_new("dispatcher", build_aside, &build));
	if (build.code)
		return build.code;

	g_autofree char *aside = pin_folder(LOOPBACK, build.made);
	g_autofree char *folder = pin_folder(ifindex, build.made);
	int code = rename(aside, folder)
			   ? errno
			   : dispatcher_swap(ifindex, old, xdp_multiprog__main_prog(build.made),
					     xdp_multiprog__attach_mode(old));

	if (code) {
		unpin(aside);
		unpin(folder);
	}
	xdp_multiprog__close(build.made);
	return code;
}
