/* Requests to the kernel over libmnl. It answers within the call, so nothing here waits. */
#pragma once

#include <libmnl/libmnl.h>

#include "base/endpoint.h"

enum { NETLINK_BUFFER = 32768, NETLINK_ATTRIBUTES = 64 };

struct request {
	union {
		struct nlmsghdr header;
		char room[256];
	};
};

/* Attributes by type. Absent ones are nullptr. */
struct attributes {
	const struct nlattr *of[NETLINK_ATTRIBUTES];
};

/* nullptr, with errno set, on failure. */
struct mnl_socket *netlink_open(int bus);
/* A socket that hears these RTNLGRP_ groups. */
struct mnl_socket *netlink_subscribe(const int *groups, size_t count, GError **error);
void netlink_close(struct mnl_socket *socket);
typedef struct mnl_socket mnl_socket;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(mnl_socket, netlink_close)

/* Returns the zeroed fixed part of the message, of that size. */
void *request_start(struct request *request, uint16_t type, uint16_t flags, size_t size);
void request_put_address(struct request *request, uint16_t type, const struct address *address);

/* Gives the reply to `read`, or with none asks for an acknowledgement. Returns 0 or an errno. */
int netlink_ask(struct mnl_socket *socket, struct request *request, mnl_cb_t read, void *data);
/* Runs a dump. `read` gets the array as its data, and appends the items that it wants. nullptr,
 * with errno set, on failure. */
GArray *netlink_list(int bus, struct request *request, mnl_cb_t read, size_t item_size);

struct attributes attributes_of(const struct nlmsghdr *message, size_t fixed_size);
/* `nest` may be nullptr. */
struct attributes attributes_in(const struct nlattr *nest);
/* 0 when absent. */
uint32_t attribute_number(const struct nlattr *attribute);
/* False when absent, or not the size of an IP address. */
bool attribute_address(const struct nlattr *attribute, struct address *address);
