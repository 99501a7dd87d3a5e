/* A network namespace for each test: `near` in it is a veth to `far` in a second one. */
#pragma once

#include <fcntl.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/endpoint.h"

#include <cmocka.h>
#undef fail

static int far_namespace = -1;

static inline struct address address_of(const char *text)
{
	struct address address;

	assert_true(address_parse(text, &address, nullptr));
	return address;
}

/* Runs a shell script, and returns its output until the next call. `far COMMAND` runs over there.
 */
static inline const char *shell(const char *script)
{
	static char *output;
	g_autofree char *whole =
		g_strdup_printf("far() { nsenter --net=/proc/%d/fd/%d \"$@\"; }; %s", getpid(),
				far_namespace, script);
	int status;

	g_clear_pointer(&output, g_free);
	assert_true(g_spawn_sync(nullptr, (char *[]){ "/bin/sh", "-ec", whole, nullptr }, nullptr,
				 0, nullptr, nullptr, &output, nullptr, &status, nullptr));
	assert_int_equal(status, 0);
	return output;
}

static inline void enter_namespace(void)
{
	if (unshare(CLONE_NEWNET)) {
		assert_null(getenv("CI"));
		skip();
	}
	close(far_namespace);
	far_namespace = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	assert_int_equal(unshare(CLONE_NEWNET), 0);
	shell("far ip link add far address 02:00:00:00:00:02 type veth peer name near netns $PPID\n"
	      "ip link set lo up; ip link set near up; far ip link set far up\n"
	      "ip address add 10.0.0.1/24 dev near; ip address add fd00::1/64 dev near nodad\n"
	      "far ip address add 10.0.0.2/24 dev far; far ip address add 10.0.0.3/24 dev far\n"
	      "far ip address add fd00::2/64 dev far nodad");
}

#define assert_mentions(text, part)                                                                \
	do {                                                                                       \
		if (!strstr(text, part))                                                           \
			assert_string_equal(text, part);                                           \
	} while (0)
