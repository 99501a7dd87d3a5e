#include "net/neighbours.h"

#include <errno.h>
#include <linux/rtnetlink.h>

#include "base/log.h"

enum {
	TICK_US = 50 * 1000,
	REFRESHES_PER_TICK = 100, /* past 6,000 neighbours, each is refreshed less often */
	REFRESH_US = 3 * G_USEC_PER_SEC,
	ANSWER_TIMEOUT_US =
		2500 * 1000, /* just short of the kernel's three tries, a second apart */
	FULL_PAUSE_US = G_USEC_PER_SEC,
	WARNING_US = 60 * G_USEC_PER_SEC,
};

#define FIXED (NUD_PERMANENT | NUD_NOARP)
#define UNCONFIRMED (NUD_REACHABLE | NUD_STALE | NUD_DELAY)
#define KNOWN (FIXED | UNCONFIRMED | NUD_PROBE)

struct neighbours {
	struct mnl_socket *socket;
	struct event *tick; /* nullptr: only read */
	GHashTable *all;
	GQueue turns; /* the soonest due first */
	int64_t full_until, quiet_until;
	void (*changed)(struct neighbour *, void *);
	void *user;
};

/* What the kernel's table says of one neighbour. */
struct kernel_entry {
	uint16_t state;
	bool managed; /* by an operator or a routing daemon: any request of ours would undo that */
	uint8_t mac[6];
};

static guint neighbour_hash(gconstpointer key)
{
	const struct neighbour *neighbour = key;

	return address_hash(&neighbour->address) + neighbour->link;
}

static gboolean neighbour_same(gconstpointer a, gconstpointer b)
{
	const struct neighbour *one = a, *other = b;

	return one->link == other->link && address_equal(&one->address, &other->address);
}

static int read_entry(const struct nlmsghdr *message, void *data)
{
	const struct ndmsg *fixed = mnl_nlmsg_get_payload(message);
	struct attributes all = attributes_of(message, sizeof(*fixed));
	const struct nlattr *mac = all.of[NDA_LLADDR];
	struct kernel_entry *entry = data;

	entry->state = fixed->ndm_state;
	entry->managed = fixed->ndm_state & FIXED || fixed->ndm_flags & NTF_EXT_LEARNED ||
			 attribute_number(all.of[NDA_FLAGS_EXT]);
	if (mac && mnl_attr_get_payload_len(mac) == sizeof(entry->mac))
		memcpy(entry->mac, mnl_attr_get_payload(mac), sizeof(entry->mac));
	else
		entry->state &= ~KNOWN;
	return MNL_CB_OK;
}

static struct ndmsg *start(struct request *request, uint16_t type, uint16_t flags,
			   const struct neighbour *neighbour)
{
	struct ndmsg *fixed = request_start(request, type, flags, sizeof(*fixed));

	fixed->ndm_family = address_family(&neighbour->address);
	fixed->ndm_ifindex = neighbour->link;
	request_put_address(request, NDA_DST, &neighbour->address);
	return fixed;
}

static void set_state(struct neighbours *self, struct neighbour *neighbour, enum hop_state state,
		      const uint8_t *mac)
{
	if (state == neighbour->state && !memcmp(mac, neighbour->mac, sizeof(neighbour->mac)))
		return;
	neighbour->state = state;
	memmove(neighbour->mac, mac, sizeof(neighbour->mac));
	self->changed(neighbour, self->user);
}

/* A neighbour that has lost its entry keeps its state while it is asked for again. */
static void observe(struct neighbours *self, struct neighbour *neighbour,
		    const struct kernel_entry *entry)
{
	int64_t now = g_get_monotonic_time();

	if (entry->state & KNOWN) {
		neighbour->silent_since = 0;
		neighbour->refusal = 0;
		set_state(self, neighbour, HOP_READY, entry->mac);
	} else if (!neighbour->silent_since) {
		neighbour->silent_since = now;
	} else if (now - neighbour->silent_since >= ANSWER_TIMEOUT_US) {
		set_state(self, neighbour, HOP_NO_ANSWER, neighbour->mac);
	}
}

static char *full_table_advice(const struct neighbours *self, const struct address *address)
{
	const char *family = address_is_ipv6(address) ? "ipv6" : "ipv4";
	unsigned room = 2 * g_hash_table_size(self->all) + 4096;

	return g_strdup_printf("the kernel's neighbour table is full; in the host's first network "
			       "namespace, run `sysctl -w net.%s.neigh.default.gc_thresh2=%u "
			       "net.%s.neigh.default.gc_thresh3=%u`",
			       family, room, family, 2 * room);
}

char *neighbours_explain(const struct neighbours *self, const struct neighbour *neighbour,
			 bool is_gateway, const char *interface)
{
	struct shown via = show_address(&neighbour->address);
	const char *protocol = address_is_ipv6(&neighbour->address) ? "neighbour discovery" : "ARP";
	const char *role = is_gateway ? "the gateway " : "";

	if (neighbour->refusal == ENOBUFS)
		return full_table_advice(self, &neighbour->address);
	if (neighbour->refusal)
		return g_strdup_printf(
			"the kernel will not resolve %s%s on %s: %s; run as root, or "
			"with CAP_NET_ADMIN",
			role, via.text, interface, g_strerror(neighbour->refusal));
	if (neighbour->state == HOP_RESOLVING)
		return g_strdup_printf("%s%s on %s has not answered %s yet", role, via.text,
				       interface, protocol);
	return g_strdup_printf("%s%s does not answer %s on %s; check that it is up and on that "
			       "link, with `ping -I %s %s`",
			       role, via.text, protocol, interface, interface, via.text);
}

static void note_full_table(struct neighbours *self, const struct neighbour *neighbour, int64_t now)
{
	self->full_until = now + FULL_PAUSE_US;
	if (now < self->quiet_until)
		return;
	g_autofree char *advice = full_table_advice(self, &neighbour->address);

	self->quiet_until = now + WARNING_US;
	log_warning("cannot resolve %s: %s", show_address(&neighbour->address).text, advice);
}

/* Makes the kernel broadcast an ARP or neighbour request, as if it had a packet to send. */
static void resolve(struct neighbours *self, struct neighbour *neighbour, bool has_entry)
{
	int64_t now = g_get_monotonic_time();
	struct request request;

	/* Each try at a full table makes the kernel search all of it for garbage. */
	if (!has_entry && now < self->full_until) {
		neighbour->refusal = ENOBUFS;
		return;
	}
	start(&request, RTM_NEWNEIGH, NLM_F_CREATE, neighbour)->ndm_flags = NTF_USE;
	neighbour->refusal = netlink_ask(self->socket, &request, nullptr, nullptr);
	if (neighbour->refusal == ENOBUFS)
		note_full_table(self, neighbour, now);
}

/* Makes the kernel probe the known MAC address now. The entry stays usable meanwhile. */
static void confirm(struct neighbours *self, const struct neighbour *neighbour)
{
	struct request request;

	start(&request, RTM_NEWNEIGH, 0, neighbour)->ndm_state = NUD_PROBE;
	netlink_ask(self->socket, &request, nullptr, nullptr);
}

static void refresh(struct neighbours *self, struct neighbour *neighbour)
{
	struct kernel_entry entry = { 0 };
	struct request request;

	start(&request, RTM_GETNEIGH, 0, neighbour);
	bool has_entry = !netlink_ask(self->socket, &request, read_entry, &entry);

	if (self->tick && !entry.managed) {
		if (entry.state & UNCONFIRMED)
			confirm(self, neighbour);
		else if (!(entry.state & (NUD_PROBE | NUD_INCOMPLETE)))
			resolve(self, neighbour, has_entry);
	}
	neighbour->due = g_get_monotonic_time() + REFRESH_US;
	g_queue_push_tail_link(&self->turns, &neighbour->turn);
	observe(self, neighbour, &entry);
}

static void schedule_tick(struct neighbours *self)
{
	const struct neighbour *next = g_queue_peek_head(&self->turns);

	if (!next || !self->tick)
		return;
	int64_t wait = MAX(next->due - g_get_monotonic_time(), TICK_US);

	evtimer_add(self->tick,
		    (&(struct timeval){ wait / G_USEC_PER_SEC, wait % G_USEC_PER_SEC }));
}

static void on_tick(evutil_socket_t unused, short what, void *data)
{
	struct neighbours *self = data;
	int64_t now = g_get_monotonic_time();

	for (int i = 0; i < REFRESHES_PER_TICK; i++) {
		struct neighbour *next = g_queue_peek_head(&self->turns);

		if (!next || next->due > now)
			break;
		g_queue_unlink(&self->turns, &next->turn);
		refresh(self, next);
	}
	schedule_tick(self);
}

static void refresh_soon(struct neighbours *self, struct neighbour *neighbour)
{
	const struct neighbour *next = g_queue_peek_head(&self->turns);
	bool tick_is_near = next->due <= g_get_monotonic_time();

	neighbour->due = 0;
	g_queue_unlink(&self->turns, &neighbour->turn);
	g_queue_push_head_link(&self->turns, &neighbour->turn);
	if (!tick_is_near)
		schedule_tick(self);
}

void neighbours_hear(struct neighbours *self, const struct nlmsghdr *message)
{
	const struct ndmsg *fixed = mnl_nlmsg_get_payload(message);
	struct neighbour key = { .link = fixed->ndm_ifindex };
	struct kernel_entry entry = { 0 };

	if (fixed->ndm_family == AF_BRIDGE || fixed->ndm_flags & NTF_PROXY ||
	    !attribute_address(attributes_of(message, sizeof(*fixed)).of[NDA_DST], &key.address))
		return;
	struct neighbour *neighbour = g_hash_table_lookup(self->all, &key);

	if (!neighbour)
		return;
	if (message->nlmsg_type == RTM_NEWNEIGH)
		read_entry(message, &entry);
	if (!(entry.state & KNOWN) && !neighbour->silent_since)
		refresh_soon(self, neighbour);
	observe(self, neighbour, &entry);
}

struct neighbour *neighbours_join(struct neighbours *self, int link, const struct address *address,
				  GList *user)
{
	struct neighbour key = { .address = *address, .link = link, .state = HOP_RESOLVING };
	struct neighbour *neighbour = g_hash_table_lookup(self->all, &key);

	if (!neighbour) {
		neighbour = g_memdup2(&key, sizeof(key));
		neighbour->turn.data = neighbour;
		g_hash_table_add(self->all, neighbour);
		refresh(self, neighbour);
		if (self->turns.length == 1)
			schedule_tick(self);
	}
	g_queue_push_tail_link(&neighbour->users, user);
	return neighbour;
}

void neighbours_leave(struct neighbours *self, struct neighbour *neighbour, GList *user)
{
	g_queue_unlink(&neighbour->users, user);
	if (neighbour->users.length)
		return;
	g_queue_unlink(&self->turns, &neighbour->turn);
	g_hash_table_remove(self->all, neighbour);
}

struct neighbours *neighbours_new(struct event_base *base, struct mnl_socket *socket,
				  void (*changed)(struct neighbour *, void *), void *user)
{
	struct neighbours *self = g_new(struct neighbours, 1);

	*self = (struct neighbours){
		.socket = socket,
		.tick = base ? evtimer_new(base, on_tick, self) : nullptr,
		.all = g_hash_table_new_full(neighbour_hash, neighbour_same, g_free, nullptr),
		.changed = changed,
		.user = user,
	};
	return self;
}

void neighbours_free(struct neighbours *self)
{
	g_clear_pointer(&self->tick, event_free);
	g_hash_table_unref(self->all);
	g_free(self);
}
