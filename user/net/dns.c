#include "net/dns.h"

/* The replacements for what later versions deprecate are not in Debian 12's. */
#define CARES_NO_DEPRECATED
#include <ares.h>
#include <resolv.h>

#include "base/endpoint.h"

/* For each server. The second try waits twice as long. */
enum { TIMEOUT_MILLISECONDS = 1000, TRIES = 2 };
/* Without EDNS, Consul gives three records at random, and does not say that there are more. */
enum { EDNS_BYTES = 4096 };

struct dns_query {
	struct event_base *base;
	void (*ended)(void *user);
	void *user;
	ares_channel channel;
	GHashTable *sockets; /* events, by descriptor */
	struct event *timer;
	struct dns_result result;
	bool answered;
};

static void conclude(struct dns_query *query, int status)
{
	if (!status && !json_array_size(query->result.records))
		status = ARES_ENODATA;
	query->answered = true;
	query->result.absent = status == ARES_ENOTFOUND || status == ARES_ENODATA;
	query->result.error = status ? ares_strerror(status) : nullptr;
}

static void note_ttl(struct dns_query *query, int64_t ttl)
{
	query->result.ttl = CLAMP(ttl, 0, query->result.ttl);
}

static void take_addresses(void *argument, int status, int timeouts, struct ares_addrinfo *found)
{
	struct dns_query *query = argument;

	for (const struct ares_addrinfo_node *node = found ? found->nodes : nullptr; node;
	     node = node->ai_next) {
		struct address address = endpoint_from_socket(node->ai_addr).address;

		json_array_append_new(query->result.records,
				      json_string(show_address(&address).text));
		note_ttl(query, node->ai_ttl);
	}
	for (const struct ares_addrinfo_cname *alias = found ? found->cnames : nullptr; alias;
	     alias = alias->next)
		note_ttl(query, alias->ttl);
	if (found)
		ares_freeaddrinfo(found);
	conclude(query, status);
}

/* By the C library's parser, since that of c-ares gives no TTL before version 1.22. */
static int read_services(struct dns_query *query, const unsigned char *answer, int size)
{
	enum { PRIORITY_AT = 0, WEIGHT_AT = 2, PORT_AT = 4, TARGET_AT = 6 };
	char target[NS_MAXDNAME];
	ns_msg message;
	ns_rr record;

	if (ns_initparse(answer, size, &message))
		return ARES_EBADRESP;
	for (int i = 0; i < ns_msg_count(message, ns_s_an); i++) {
		if (ns_parserr(&message, ns_s_an, i, &record))
			return ARES_EBADRESP;
		note_ttl(query, ns_rr_ttl(record));
		if (ns_rr_type(record) != ns_t_srv)
			continue;

		const unsigned char *data = ns_rr_rdata(record);

		if (ns_rr_rdlen(record) <= TARGET_AT ||
		    dn_expand(answer, answer + size, data + TARGET_AT, target, sizeof(target)) < 0)
			return ARES_EBADRESP;
		/* The root as a target says that nobody offers the service (RFC 2782). */
		if (!target[0])
			continue;

		g_autofree char *lower = g_ascii_strdown(target, -1);

		json_append(query->result.records, "{ss+ si si si}", "target", lower, ".", "port",
			    ns_get16(data + PORT_AT), "weight", ns_get16(data + WEIGHT_AT),
			    "priority", ns_get16(data + PRIORITY_AT));
	}
	return ARES_SUCCESS;
}

static void take_services(void *query, int status, int timeouts, unsigned char *answer, int size)
{
	conclude(query, status ?: read_services(query, answer, size));
}

/* The end is reported from the timer, so that the query can be freed there. */
static void set_timer(struct dns_query *query)
{
	struct timeval wait = { 0 }, most = { 1 };

	evtimer_add(query->timer,
		    query->answered ? &wait : ares_timeout(query->channel, &most, &wait));
}

static void on_event(evutil_socket_t fd, short what, void *argument)
{
	struct dns_query *query = argument;

	if (query->answered && what & EV_TIMEOUT) {
		g_hash_table_remove_all(query->sockets);
		query->ended(query->user);
		return;
	}
	ares_process_fd(query->channel, what & EV_READ ? fd : ARES_SOCKET_BAD,
			what & EV_WRITE ? fd : ARES_SOCKET_BAD);
	set_timer(query);
}

static void watch(void *argument, ares_socket_t fd, int readable, int writable)
{
	struct dns_query *query = argument;
	short events = (short)((readable ? EV_READ : 0) | (writable ? EV_WRITE : 0));

	g_hash_table_remove(query->sockets, GINT_TO_POINTER(fd));
	if (!events)
		return;

	struct event *event =
		event_new(query->base, fd, (short)(events | EV_PERSIST), on_event, query);

	event_add(event, nullptr);
	g_hash_table_insert(query->sockets, GINT_TO_POINTER(fd), event);
}

struct dns_query *dns_query_new(struct event_base *base, const char *name, enum dns_type type,
				void (*ended)(void *user), void *user)
{
	struct dns_query *query = NEW(struct dns_query, base, ended, user,
				      .sockets = g_hash_table_new_full(nullptr, nullptr, nullptr,
								       (GDestroyNotify)event_free),
				      .result = { json_array(), UINT32_MAX });
	struct ares_options options = { .flags = ARES_FLAG_EDNS,
					.ednspsz = EDNS_BYTES,
					.timeout = TIMEOUT_MILLISECONDS,
					.tries = TRIES,
					.sock_state_cb = watch,
					.sock_state_cb_data = query };
	const struct ares_addrinfo_hints hints = { ARES_AI_NOSORT,
						   type == DNS_A ? AF_INET : AF_INET6,
						   SOCK_STREAM };
	int status = ares_init_options(&query->channel, &options,
				       ARES_OPT_FLAGS | ARES_OPT_EDNSPSZ | ARES_OPT_TIMEOUTMS |
					       ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB);

	query->timer = evtimer_new(base, on_event, query);
	if (status)
		conclude(query, status);
	else if (type == DNS_SRV)
		ares_search(query->channel, name, ns_c_in, ns_t_srv, take_services, query);
	else
		ares_getaddrinfo(query->channel, name, nullptr, &hints, take_addresses, query);
	set_timer(query);
	return query;
}

const struct dns_result *dns_query_result(const struct dns_query *query)
{
	return query->answered ? &query->result : nullptr;
}

void dns_query_free(struct dns_query *query)
{
	g_clear_pointer(&query->channel, ares_destroy);
	g_hash_table_unref(query->sockets);
	event_free(query->timer);
	json_decref(query->result.records);
	g_free(query);
}
