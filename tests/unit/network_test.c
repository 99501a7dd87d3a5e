#include <netinet/icmp6.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>

#include "namespace.h"
#include "net/network.h"

enum { PATIENCE_MS = 30000, MANY = 65535 };

static struct event_base *base;
static struct network *net;
static int reports;

static void count_report(void *unused)
{
	reports++;
}

static void run_for(int milliseconds)
{
	event_base_loopexit(base,
			    &(struct timeval){ milliseconds / 1000, milliseconds % 1000 * 1000L });
	event_base_dispatch(base);
}

#define EVENTUALLY(condition)                                                                      \
	do {                                                                                       \
		for (int waited = 0; waited < PATIENCE_MS && !(condition); waited += 20)           \
			run_for(20);                                                               \
		assert_true(condition);                                                            \
	} while (0)

static void start(const char *script)
{
	enter_namespace();
	shell(script);
	base = event_base_new();
	net = network_new(base, count_report, nullptr, nullptr);
	assert_non_null(net);
}

static int stop(void **state)
{
	g_clear_pointer(&net, network_free);
	g_clear_pointer(&base, event_base_free);
	return 0;
}

static bool is_nothing(const struct address *address, const void *unused)
{
	return false;
}

static const struct hop *hold_address(struct address address)
{
	g_autoptr(GBytes) vrfs = g_bytes_new(nullptr, 0);

	return network_hold(net, &address, &(struct origin){ vrfs, .vips = { is_nothing } });
}

static const struct hop *hold(const char *text)
{
	return hold_address(address_of(text));
}

static bool goes_via(const struct hop *hop, const char *text)
{
	struct address via = address_of(text);

	return hop->state == HOP_READY && address_equal(&hop->via, &via);
}

static void assert_explained(const char *text, const char *part)
{
	g_autofree char *why = network_explain(net, hold(text));

	assert_mentions(why, part);
}

static void resolves_every_kind_of_route(void **state)
{
	start("ip route add 10.1.0.0/16 via 10.0.0.2 mtu 1400\n"
	      "ip route add 10.2.0.0/16 via inet6 fd00::2 dev near\n"
	      "ip route add fd01::/64 via fd00::2; ip route add blackhole 10.4.0.0/16\n"
	      "ip route add 10.5.0.0/16 dev lo");
	const struct hop *direct = hold("10.0.0.2"), *routed = hold("10.1.0.1");
	const struct hop *mixed = hold("10.2.0.1"), *six = hold("fd01::1");

	EVENTUALLY(goes_via(direct, "10.0.0.2") && goes_via(routed, "10.0.0.2") &&
		   goes_via(mixed, "fd00::2") && goes_via(six, "fd00::2"));
	assert_true(direct->on_link && !routed->on_link && !mixed->on_link && !six->on_link);
	assert_memory_equal(mixed->mac, "\2\0\0\0\0\2", 6);
	assert_string_equal(show_address(&routed->source).text, "10.0.0.1");
	assert_string_equal(show_address(&six->source).text, "fd00::1");
	assert_int_equal(direct->mtu, 1500);
	assert_int_equal(routed->mtu, 1400);
	assert_int_equal(direct->link, network_link_named(net, "near")->index);
	assert_int_equal(hold("10.0.0.1")->state, HOP_LOCAL);
	assert_int_equal(hold("fd00::1")->state, HOP_LOCAL);
	assert_int_equal(hold("10.4.0.1")->state, HOP_NO_ROUTE);
	assert_int_equal(hold("fd09::1")->state, HOP_NO_ROUTE);
	assert_int_not_equal(hold("10.5.0.1")->state, HOP_READY);
	assert_int_equal(hold("10.0.0.255")->state, HOP_NO_ROUTE);
	assert_explained("10.4.0.1", "ip route add 10.4.0.1");
	assert_explained("10.0.0.255", "broadcast");
}

static void spreads_over_a_multipath_route(void **state)
{
	start("ip route add 10.1.0.0/16 nexthop via 10.0.0.2 nexthop via 10.0.0.3");
	int second = 0;

	for (int i = 1; i <= 100; i++) {
		g_autofree char *text = g_strdup_printf("10.1.0.%d", i);
		const struct hop *hop = hold(text);

		EVENTUALLY(hop->state == HOP_READY);
		second += goes_via(hop, "10.0.0.3");
	}
	assert_in_range(second, 10, 90);
}

static void follows_routes_rules_and_links(void **state)
{
	start("ip route add 10.1.0.0/16 via 10.0.0.2");
	const struct hop *hop = hold("10.1.0.1"), *other = hold("10.1.1.1");

	EVENTUALLY(goes_via(hop, "10.0.0.2"));
	shell("ip route add 10.1.0.0/24 via 10.0.0.3");
	EVENTUALLY(goes_via(hop, "10.0.0.3"));
	assert_true(goes_via(other, "10.0.0.2"));
	shell("ip route add default via 10.0.0.3 table 7; ip rule add to 10.1.1.1 table 7");
	EVENTUALLY(goes_via(other, "10.0.0.3"));
	reports = 0;
	shell("ip link set near mtu 1300");
	EVENTUALLY(hop->mtu == 1300 && reports);
	shell("far ip link set far down");
	EVENTUALLY(hop->state == HOP_NO_ROUTE);
	assert_explained("10.1.0.1", "no carrier");
	shell("far ip link set far up");
	EVENTUALLY(goes_via(hop, "10.0.0.3"));
	shell("ip link del near");
	EVENTUALLY(hop->state == HOP_NO_ROUTE && !network_link_named(net, "near"));
}

static void lists_primary_addresses_first(void **state)
{
	start("ip address add 10.0.0.9/24 dev near; ip address add 10.7.0.1/32 dev lo scope host");
	struct address hidden = address_of("10.7.0.1"), added = address_of("10.8.0.1");
	size_t count = network_host(net)->usable;
	const struct host_address *all = (void *)network_host(net)->addresses->data;

	assert_int_equal(count, 3);
	assert_string_equal(show_address(&all[0].address).text, "10.0.0.1");
	assert_string_equal(show_address(&all[2].address).text, "10.0.0.9");
	assert_true(network_is_local(net, &hidden) && !network_is_local(net, &added));
	shell("ip address add 10.8.0.1/32 dev lo");
	EVENTUALLY(network_is_local(net, &added));
}

static void follows_a_silent_change_of_mac(void **state)
{
	/* An hour, so that the kernel would never notice by itself. */
	start("ip ntable change name arp_cache dev near base_reachable 3600000\n"
	      "ip ntable change name ndisc_cache dev near base_reachable 3600000\n"
	      "ip neighbour add 10.0.0.3 dev near lladdr 02:00:00:00:00:33 nud permanent");
	const struct hop *four = hold("10.0.0.2"), *six = hold("fd00::2");
	const struct hop *fixed = hold("10.0.0.3"), *absent = hold("10.0.0.4");

	assert_int_equal(absent->state, HOP_RESOLVING);
	EVENTUALLY(four->state == HOP_READY && six->state == HOP_READY);
	shell("far ip link set far address 02:00:00:00:00:22");
	EVENTUALLY(four->state != HOP_READY || six->state != HOP_READY ||
		   (four->mac[5] == 0x22 && six->mac[5] == 0x22));
	assert_true(four->state == HOP_READY && six->state == HOP_READY);
	assert_int_equal(fixed->mac[5], 0x33);
	assert_mentions(shell("ip neighbour show 10.0.0.3"), "PERMANENT");

	EVENTUALLY(absent->state == HOP_NO_ANSWER);
	assert_explained("10.0.0.4", "does not answer ARP on near");
	shell("far ip address add 10.0.0.4/24 dev far; far ip address del fd00::2/64 dev far");
	EVENTUALLY(absent->state == HOP_READY && six->state == HOP_NO_ANSWER);
}

static void reports_nothing_when_nothing_alters(void **state)
{
	start("ip -6 address flush dev near");
	const struct hop *hop = hold("10.0.0.2");

	EVENTUALLY(hop->state == HOP_READY);
	run_for(300);
	reports = 0;
	shell("ip route add default via 10.0.0.3; ip neighbour flush dev near");
	EVENTUALLY(strstr(shell("ip neighbour show 10.0.0.2"), "REACHABLE"));
	run_for(100);
	assert_int_equal(reports, 0);
}

static void send_icmp(const char *to, int protocol, const void *message, size_t size)
{
	struct sockaddr_storage target;
	socklen_t length = endpoint_to_socket(&(struct endpoint){ address_of(to) }, &target);
	int raw = socket(target.ss_family, SOCK_RAW, protocol);

	g_assert(raw >= 0);
	assert_int_equal(sendto(raw, message, size, 0, (void *)&target, length), size);
	close(raw);
	run_for(50);
}

static void refuse_ipv4(uint8_t protocol, uint16_t mtu, uint16_t damage)
{
	union {
		struct {
			struct icmphdr icmp;
			struct iphdr quoted;
		};
		uint16_t words[14];
	} message = { { { ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED, .un.frag.mtu = htons(mtu) },
			{ 5, 4, .protocol = protocol,
			  .daddr = address_of("10.0.0.2").words[3] } } };
	uint32_t sum = damage;

	for (size_t i = 0; i < G_N_ELEMENTS(message.words); i++)
		sum += message.words[i];
	message.icmp.checksum = ~(sum % 0xffff);
	send_icmp("10.0.0.1", IPPROTO_ICMP, &message, sizeof(message));
}

static void refuse_ipv6(uint32_t mtu)
{
	struct {
		struct icmp6_hdr icmp;
		struct ip6_hdr quoted;
	} message = { { ICMP6_PACKET_TOO_BIG, .icmp6_mtu = htonl(mtu) },
		      { .ip6_nxt = IPPROTO_IPIP } };

	memcpy(&message.quoted.ip6_dst, address_of("fd00::2").bytes, 16);
	send_icmp("fd00::1", IPPROTO_ICMPV6, &message, sizeof(message));
}

static void learns_the_path_mtu(void **state)
{
	start(":");
	const struct hop *four = hold("10.0.0.2"), *six = hold("fd00::2");

	refuse_ipv4(IPPROTO_TCP, 1000, 0);
	refuse_ipv4(IPPROTO_IPIP, 1000, 1);
	refuse_ipv4(IPPROTO_IPIP, 1400, 0);
	refuse_ipv4(IPPROTO_UDP, 1450, 0);
	assert_int_equal(four->mtu, 1400);
	refuse_ipv4(IPPROTO_UDP, 68, 0);
	assert_int_equal(four->mtu, 576);
	refuse_ipv6(1300);
	assert_int_equal(six->mtu, 1300);
	refuse_ipv6(100);
	assert_int_equal(six->mtu, 1280);
}

static void counts_holds(void **state)
{
	start("ip route add 10.1.0.0/16 via 10.0.0.2");
	const struct hop *hop = hold("10.1.0.1");

	assert_ptr_equal(hold("10.1.0.1"), hop);
	network_release(net, hop);
	EVENTUALLY(hop->state == HOP_READY);
	network_release(net, hop);
	/* A hold that remained would not have heard of this yet. */
	shell("ip route del 10.1.0.0/16");
	assert_int_equal(hold("10.1.0.1")->state, HOP_NO_ROUTE);
}

static void keeps_many_holds_through_an_overrun(void **state)
{
	start("ip route add 10.1.0.0/16 via 10.0.0.2");
	g_autofree const struct hop **hops = g_new(const struct hop *, MANY);

	for (uint32_t i = 0; i < MANY; i++)
		hops[i] = hold_address(address_from_ipv4(htonl(0x0a010000 + i)));
	EVENTUALLY(goes_via(hops[0], "10.0.0.2"));
	/* These overflow the socket, so the event that matters is lost. */
	shell("seq -f 'route add blackhole fd02::%g' 9999 | sed 'p; s/add/del/' | ip -batch -\n"
	      "ip route replace 10.1.0.0/16 via 10.0.0.3");
	assert_string_not_equal(shell("awk '$2 == 0 && $9 > 0' /proc/net/netlink"), "");
	for (int i = 0; i < MANY; i++)
		EVENTUALLY(goes_via(hops[i], "10.0.0.3"));
}

static void a_snapshot_asks_nobody(void **state)
{
	enter_namespace();
	net = network_new(nullptr, nullptr, nullptr, nullptr);
	assert_int_equal(hold("10.0.0.2")->state, HOP_RESOLVING);
	assert_string_equal(shell("ip -4 neighbour"), "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(resolves_every_kind_of_route, stop),
		cmocka_unit_test_teardown(spreads_over_a_multipath_route, stop),
		cmocka_unit_test_teardown(follows_routes_rules_and_links, stop),
		cmocka_unit_test_teardown(lists_primary_addresses_first, stop),
		cmocka_unit_test_teardown(follows_a_silent_change_of_mac, stop),
		cmocka_unit_test_teardown(reports_nothing_when_nothing_alters, stop),
		cmocka_unit_test_teardown(learns_the_path_mtu, stop),
		cmocka_unit_test_teardown(counts_holds, stop),
		cmocka_unit_test_teardown(keeps_many_holds_through_an_overrun, stop),
		cmocka_unit_test_teardown(a_snapshot_asks_nobody, stop),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
