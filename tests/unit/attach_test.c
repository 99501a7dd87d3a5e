#include <net/if.h>
#include <sys/mount.h>
#include <xdp/libxdp.h>

#include "dataplane/attach.h"
#include "namespace.h"
#include "receive.h"
#include "receive.skel.h"

#define NAME "ringlb_receive"

static int links[2];

static void start(void)
{
	enter_namespace();
	if (libbpf_probe_bpf_prog_type(BPF_PROG_TYPE_XDP, nullptr) != 1) {
		assert_null(getenv("CI"));
		skip();
	}
	assert_int_equal(unshare(CLONE_NEWNS), 0);
	assert_int_equal(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
	assert_int_equal(mount("bpf", "/sys/fs/bpf", "bpf", 0, nullptr), 0);
	shell("ip link add one type veth peer name two");
	links[0] = (int)if_nametoindex("one");
	links[1] = (int)if_nametoindex("near");
}

/* Attaches one load of the program to both links, and returns its id. */
static uint32_t attach_to_both(enum xdp_choice second_choice)
{
	struct receive_bpf *skeleton = receive_bpf__open();
	struct attacher *loader = attacher_new(skeleton->obj, NAME, nullptr);
	struct attachment first, second;

	assert_true(attacher_attach(loader, links[0], XDP_CHOICE_AUTO, &first, nullptr));
	for (int again = 0; again < 2; again++)
		assert_true(attacher_attach(loader, links[1], second_choice, &second, nullptr));
	assert_int_equal(first.mode, XDP_CHOICE_NATIVE);
	assert_int_equal(second.mode, XDP_CHOICE_GENERIC);
	assert_int_equal(first.id, second.id);
	attacher_free(loader);
	receive_bpf__destroy(skeleton);
	return first.id;
}

static void assert_runs(int ifindex, uint32_t id)
{
	struct xdp_multiprog *all = xdp_multiprog__get_from_ifindex(ifindex);
	struct attachment found;
	int program = attach_query(NAME, ifindex, &found);
	int map = attach_find_map(program, "receive_counts");

	assert_true(program >= 0 && map >= 0);
	assert_int_equal(attach_find_map(program, "receive"), -1);
	assert_int_equal(found.id, id);
	assert_int_equal(found.copies, 1);
	assert_int_equal(xdp_multiprog__xdp_frags_support(all), found.dispatcher);
	xdp_multiprog__close(all);
	close(map);
	close(program);
}

static void one_load_serves_and_replaces_on_two_links(void **state)
{
	start();
	uint32_t old = attach_to_both(XDP_CHOICE_GENERIC), new = attach_to_both(XDP_CHOICE_AUTO);

	assert_int_not_equal(old, new);
	for (int i = 0; i < 2; i++) {
		assert_runs(links[i], new);
		assert_true(detach_program("another_name", links[i], nullptr));
		assert_runs(links[i], new);
		assert_true(detach_program(NAME, links[i], nullptr));
		assert_int_equal(attach_query(NAME, links[i], nullptr), -1);
	}
}

static void the_verifiers_last_words_reach_the_error(void **state)
{
	start();
	struct receive_bpf *skeleton = receive_bpf__open();
	struct attacher *loader = attacher_new(skeleton->obj, NAME, nullptr);
	g_autoptr(GError) error = nullptr;
	struct attachment result;

	/* The program now reads and writes past the end of a counter. */
	bpf_map__set_value_size(skeleton->maps.receive_counts, 4);
	assert_false(attacher_attach(loader, links[0], XDP_CHOICE_AUTO, &result, &error));
	assert_mentions(error->message, "invalid access to map value");
	assert_in_range(strlen(error->message), 1, 1200);
	assert_int_equal(attach_query(NAME, links[0], nullptr), -1);
	attacher_free(loader);
	receive_bpf__destroy(skeleton);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_load_serves_and_replaces_on_two_links),
		cmocka_unit_test(the_verifiers_last_words_reach_the_error),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
