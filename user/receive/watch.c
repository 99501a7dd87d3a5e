#include "receive/watch.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "net/netlink.h"
#include "receive/receiver.h"

enum {
	MERGE_US = 20 * 1000,
	ROUND_SECONDS = 5, /* the ARP settings change with no event */
	MOST_READS = 1 << 16,
};

/* Each round has a process of its own, since libxdp 1.3 leaks a descriptor with each answer. */
static bool repair_in_child(const char *state_dir)
{
	pid_t child = fork();
	int status = 0;

	if (!child) {
		g_autoptr(GError) error = nullptr;

		if (!receive_repair(state_dir, &error))
			log_error("%s; trying again", error->message);
		_exit(error ? EXIT_FAILURE : EXIT_SUCCESS);
	}
	if (child < 0)
		log_error("cannot start a process: %s; trying again", g_strerror(errno));
	return child > 0 && waitpid(child, &status, 0) == child && !status;
}

static void await_event(int events)
{
	char unused;

	poll(&(struct pollfd){ events, POLLIN }, 1, ROUND_SECONDS * 1000);
	g_usleep(MERGE_US);
	for (int i = 0; i < MOST_READS; i++)
		if (recv(events, &unused, sizeof(unused), 0) < 0 && errno != ENOBUFS)
			break;
}

void receive_watch(const char *state_dir, GError **error)
{
	static const int groups[] = { RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV6_IFADDR,
				      RTNLGRP_IPV4_NETCONF, RTNLGRP_TC };
	g_autoptr(mnl_socket) events = netlink_subscribe(groups, G_N_ELEMENTS(groups), error);
	json_auto_t *readable = events ? receive_status(state_dir, nullptr, error) : nullptr;

	if (!readable)
		return;
	log_info("watching what `ringlb receive` has set up");
	for (;;) {
		/* A repair that fails makes events too, and must not be woken by them. */
		if (!repair_in_child(state_dir))
			g_usleep((gulong)ROUND_SECONDS * G_USEC_PER_SEC);
		else
			await_event(mnl_socket_get_fd(events));
	}
}
