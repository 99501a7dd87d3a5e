#include "dataplane/attach.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <unistd.h>
#include <xdp/libxdp.h>
#include <xdp/prog_dispatcher.h>

#include "dataplane/dispatcher.h"
#include "dataplane/refusal.h"

enum { MOST_MAPS = 64 }; /* the kernel's limit for one program */

struct attacher {
	struct bpf_object *object;
	struct bpf_program *code;
	/* Kept between interfaces: libxdp cannot tell from a descriptor that a program takes
	 * multi-buffer packets, and would build the next dispatcher without them. */
	struct xdp_program *program;
};

/* What is attached to one interface. */
typedef struct {
	int ifindex;
	char interface[IF_NAMESIZE];
	struct xdp_multiprog *all; /* nullptr: nothing */
	struct xdp_program *ours[MAX_DISPATCHER_ACTIONS];
	int count;
	struct xdp_program *others[MAX_DISPATCHER_ACTIONS]; /* beside ours, under the dispatcher */
	int other_count;
	struct xdp_program *foreign; /* runs alone, and leaves no room for us */
	bool dispatcher;
	enum xdp_attach_mode mode; /* XDP_MODE_UNSPEC: nothing, or only an offloaded program */
} survey;

static void survey_clear(survey *found)
{
	xdp_multiprog__close(found->all);
	*found = (survey){ 0 };
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(survey, survey_clear)

static bool is_named(const struct xdp_program *program, const char *name)
{
	return !strcmp(xdp_program__name(program), name);
}

static void sort_programs(survey *found, const char *name)
{
	struct xdp_program *program = xdp_multiprog__main_prog(found->all);

	found->mode = xdp_multiprog__attach_mode(found->all);
	found->dispatcher = !xdp_multiprog__is_legacy(found->all);
	if (found->dispatcher) {
		for (program = nullptr; (program = xdp_multiprog__next_prog(program, found->all));)
			if (is_named(program, name))
				found->ours[found->count++] = program;
			else
				found->others[found->other_count++] = program;
	} else if (program && is_named(program, name)) {
		found->ours[found->count++] = program;
	} else {
		found->foreign = program;
	}
}

static bool look(survey *found, const char *name, int ifindex, GError **error)
{
	survey_clear(found);
	refusal_listen();
	found->ifindex = ifindex;
	if (!if_indextoname(ifindex, found->interface))
		return fail(error, "there is no interface number %d; `ip link` lists them",
			    ifindex);

	struct xdp_multiprog *all = xdp_multiprog__get_from_ifindex(ifindex);
	int code = (int)-libxdp_get_error(all);

	if (!all || code == ENOENT)
		return true;
	if (code == EOPNOTSUPP)
		return fail(error,
			    "%s has an XDP dispatcher from a newer libxdp; upgrade libxdp, or "
			    "unload it with `xdp-loader unload --all %s`",
			    found->interface, found->interface);
	if (code)
		return fail(error,
			    "cannot read the XDP program on %s: %s; run as root, or with "
			    "CAP_SYS_ADMIN",
			    found->interface, g_strerror(code));
	found->all = all;
	sort_programs(found, name);
	return true;
}

/* libxdp finds a dispatcher's programs through their pins, and without them sees a lone program. */
static bool refuse_hidden(const survey *found, GError **error)
{
	if (!found->foreign || !is_named(found->foreign, "xdp_dispatcher"))
		return true;
	return fail(error,
		    "%s has an XDP dispatcher whose programs are not pinned in /sys/fs/bpf as this "
		    "process sees it; enter a namespace with `nsenter --net`, not `ip netns exec`, "
		    "or remove the dispatcher with `ip link set dev %s xdp off`",
		    found->interface, found->interface);
}

static enum xdp_choice choice_of(enum xdp_attach_mode mode)
{
	return mode == XDP_MODE_SKB ? XDP_CHOICE_GENERIC : XDP_CHOICE_NATIVE;
}

static bool has_room(const survey *found, enum xdp_choice choice, GError **error)
{
	if (!refuse_hidden(found, error))
		return false;
	if (found->foreign) {
		g_autofree char *name = printable(xdp_program__name(found->foreign), -1);

		return fail(error,
			    "%s already runs the XDP program \"%s\" (id %u), which does not share "
			    "it; load that through libxdp's dispatcher (`xdp-loader load`), or "
			    "remove it with `ip link set dev %s %s off`",
			    found->interface, name, xdp_program__id(found->foreign),
			    found->interface, found->mode == XDP_MODE_SKB ? "xdpgeneric" : "xdp");
	}
	if (found->mode && choice != XDP_CHOICE_AUTO && choice != choice_of(found->mode))
		return fail(error,
			    "%s runs XDP in %s mode, which cannot change without a gap; keep that "
			    "mode, or detach its programs first",
			    found->interface, xdp_names[choice_of(found->mode)]);
	if (found->other_count && !dispatcher_is_usable())
		return fail(error,
			    "%s runs other XDP programs under libxdp's dispatcher, which this "
			    "kernel does not let ringlb join; upgrade libxdp to 1.5.5 or later, or "
			    "unload them with `xdp-loader unload --all %s`",
			    found->interface, found->interface);
	if (found->dispatcher && xdp_multiprog__program_count(found->all) >= MAX_DISPATCHER_ACTIONS)
		return fail(error,
			    "the XDP dispatcher on %s is full, with %d programs; unload one with "
			    "`xdp-loader unload`",
			    found->interface, MAX_DISPATCHER_ACTIONS);
	return true;
}

bool attach_check(const char *name, int ifindex, enum xdp_choice choice, GError **error)
{
	g_auto(survey) found = { 0 };

	return look(&found, name, ifindex, error) && has_room(&found, choice, error);
}

static bool fail_to_load(int code, GError **error)
{
	g_autofree char *why = refusal_of_load(code);

	errno = code;
	return fail(error, "cannot load the BPF program: %s", why);
}

static bool fail_to_attach(const survey *found, int code, GError **error)
{
	g_autofree char *why = refusal_of_attach(code, found->interface);

	errno = code;
	return fail(error, "cannot attach XDP to %s: %s", found->interface, why);
}

bool load_object(struct bpf_object *object, GError **error)
{
	refusal_listen();
	int code = -bpf_object__load(object);

	return !code || fail_to_load(code, error);
}

struct attacher *attacher_new(struct bpf_object *object, const char *name, GError **error)
{
	DECLARE_LIBXDP_OPTS(xdp_program_opts, options, .obj = object, .prog_name = name);

	refusal_listen();
	struct xdp_program *program = xdp_program__create(&options);

	if (!program)
		return fail_null(error, "cannot open the XDP program %s: %m", name);
	struct attacher *made = NEW(struct attacher, object,
				    bpf_object__find_program_by_name(object, name), program);

	/* libbpf acts on the section's name only while loading, too late for the dispatcher. */
	if (!strcmp(bpf_program__section_name(made->code), "xdp.frags"))
		xdp_program__set_xdp_frags_support(program, true);
	return made;
}

void attacher_free(struct attacher *self)
{
	if (self)
		xdp_program__close(self->program);
	g_free(self);
}

static bool is_loaded(const struct attacher *self)
{
	return xdp_program__id(self->program) != 0;
}

static bool load_alone(struct attacher *self, GError **error)
{
	if (!load_object(self->object, error))
		return false;
	struct xdp_program *loaded = xdp_program__from_fd(bpf_program__fd(self->code));

	if (libxdp_get_error(loaded))
		return fail(error, "cannot read the program that was just loaded: %m");
	xdp_program__close(self->program);
	self->program = loaded;
	return true;
}

bool attacher_load(struct attacher *self, GError **error)
{
	if (is_loaded(self))
		return true;
	if (!dispatcher_is_usable())
		return load_alone(self, error);
	int code = dispatcher_load(self->program);

	return !code || fail_to_load(code, error);
}

/* Puts a new dispatcher in place, with the other programs and `ours`, which may be nullptr. */
static int rebuild_with(struct xdp_program *ours, const survey *found)
{
	struct xdp_program *programs[MAX_DISPATCHER_ACTIONS + 1];

	memcpy(programs, found->others, sizeof(found->others));
	programs[found->other_count] = ours;
	return dispatcher_rebuild(found->ifindex, found->all, programs,
				  found->other_count + !!ours);
}

/* Returns 0 or an errno value. */
static int attach_in_mode(struct attacher *self, const survey *found, enum xdp_attach_mode mode)
{
	refusal_listen();
	if (!dispatcher_is_usable())
		return dispatcher_swap(found->ifindex, found->all, self->program, mode);
	int code = -xdp_program__attach(self->program, found->ifindex, mode, 0);

	return code == EBUSY && found->mode ? rebuild_with(self->program, found) : code;
}

static bool add(struct attacher *self, const survey *found, enum xdp_choice choice,
		struct attachment *result, GError **error)
{
	enum xdp_attach_mode mode = found->mode;

	if (!mode)
		mode = choice == XDP_CHOICE_GENERIC ? XDP_MODE_SKB : XDP_MODE_NATIVE;
	if (!attacher_load(self, error))
		return false;
	int code = attach_in_mode(self, found, mode);

	if (code && choice == XDP_CHOICE_AUTO && !found->mode) {
		g_autofree char *why = refusal_of_attach(code, found->interface);

		g_strlcpy(result->why_generic, why, sizeof(result->why_generic));
		code = attach_in_mode(self, found, XDP_MODE_SKB);
	}
	return !code || fail_to_attach(found, code, error);
}

/* Removes our programs but for `keep`, which may be nullptr, all in one step. */
static bool remove_ours(const survey *found, struct xdp_program *keep, GError **error)
{
	struct xdp_program *going[MAX_DISPATCHER_ACTIONS];
	size_t count = 0;

	for (int i = 0; i < found->count; i++)
		if (!keep || xdp_program__id(found->ours[i]) != xdp_program__id(keep))
			going[count++] = found->ours[i];
	int code = count ? -xdp_program__detach_multi(going, count, found->ifindex, found->mode, 0)
			 : 0;

	if (code == EBUSY && found->dispatcher)
		code = rebuild_with(keep, found);
	if (!code)
		return true;
	g_autofree char *why = refusal_of_attach(code, found->interface);

	return fail(error, "cannot detach XDP from %s: %s", found->interface, why);
}

static bool runs(const survey *found, uint32_t id)
{
	for (int i = 0; i < found->count; i++)
		if (xdp_program__id(found->ours[i]) == id)
			return true;
	return false;
}

bool attacher_attach(struct attacher *self, int ifindex, enum xdp_choice choice,
		     struct attachment *result, GError **error)
{
	const char *name = bpf_program__name(self->code);
	g_auto(survey) found = { 0 };

	*result = (struct attachment){ .copies = 1 };
	if (!look(&found, name, ifindex, error) || !has_room(&found, choice, error))
		return false;
	if (!runs(&found, xdp_program__id(self->program)) &&
	    (!add(self, &found, choice, result, error) || !look(&found, name, ifindex, error)))
		return false;
	result->id = xdp_program__id(self->program);
	result->mode = choice_of(found.mode);
	result->dispatcher = found.dispatcher;
	return remove_ours(&found, self->program, error);
}

int attach_query(const char *name, int ifindex, struct attachment *result)
{
	g_auto(survey) found = { 0 };

	if (!look(&found, name, ifindex, nullptr) || !found.count)
		return -1;
	struct xdp_program *newest = found.ours[0];

	for (int i = 1; i < found.count; i++)
		if (xdp_program__id(found.ours[i]) > xdp_program__id(newest))
			newest = found.ours[i];
	if (result)
		*result = (struct attachment){ choice_of(found.mode), found.dispatcher,
					       xdp_program__id(newest), found.count };
	return fcntl(xdp_program__fd(newest), F_DUPFD_CLOEXEC, 0);
}

static bool map_is_named(int map, const char *name)
{
	struct bpf_map_info info = { 0 };
	uint32_t size = sizeof(info);

	return !bpf_obj_get_info_by_fd(map, &info, &size) &&
	       !strncmp(info.name, name, sizeof(info.name) - 1);
}

int attach_find_map(int program, const char *name)
{
	uint32_t ids[MOST_MAPS];
	struct bpf_prog_info info = { .nr_map_ids = MOST_MAPS, .map_ids = (uintptr_t)ids };
	uint32_t size = sizeof(info);

	if (bpf_obj_get_info_by_fd(program, &info, &size))
		return -1;
	for (uint32_t i = 0; i < MIN(info.nr_map_ids, MOST_MAPS); i++) {
		int map = bpf_map_get_fd_by_id(ids[i]);

		if (map < 0)
			continue;
		if (map_is_named(map, name))
			return map;
		close(map);
	}
	return -1;
}

bool detach_program(const char *name, int ifindex, GError **error)
{
	g_auto(survey) found = { 0 };
	char interface[IF_NAMESIZE];

	if (!if_indextoname(ifindex, interface))
		return true;
	return look(&found, name, ifindex, error) && refuse_hidden(&found, error) &&
	       remove_ours(&found, nullptr, error);
}
