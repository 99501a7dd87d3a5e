#include <netinet/in.h>

#include "namespace.h"
#include "net/ports.h"

static void serve(const char *text, int type, int only_ipv6)
{
	struct sockaddr_storage local;
	struct endpoint endpoint;

	assert_true(endpoint_parse(text, &endpoint, nullptr));
	socklen_t length = endpoint_to_socket(&endpoint, &local);
	int server = socket(local.ss_family, type | SOCK_CLOEXEC, 0);

	g_assert(server >= 0);
	setsockopt(server, IPPROTO_IPV6, IPV6_V6ONLY, &only_ipv6, sizeof(only_ipv6));
	assert_int_equal(bind(server, (void *)&local, length), 0);
	assert_true(type == SOCK_DGRAM || !listen(server, 1));
}

/* `refusal` is part of the error, or nullptr if the ports are free. */
static void expect(uint8_t protocol, const char *text, int first, int last, const char *refusal)
{
	g_autoptr(host_ports) ports = ports_read(nullptr);
	struct address address = address_of(text);
	g_autoptr(GError) error = nullptr;

	assert_int_equal(ports_check(ports, protocol, &address, first, last, &error), !refusal);
	if (refusal)
		assert_mentions(error->message, refusal);
}

static void refuses_the_ports_of_sockets(void **state)
{
	enter_namespace();
	serve("0.0.0.0:22", SOCK_STREAM, false);
	serve("127.0.0.1:25", SOCK_STREAM, false);
	serve("10.0.0.1:53", SOCK_DGRAM, false);
	serve("[::]:80", SOCK_STREAM, false);
	serve("[::]:81", SOCK_STREAM, true);
	serve("[::]:82", SOCK_DGRAM, true);
	expect(IPPROTO_TCP, "10.0.0.1", 20, 30, "TCP 0.0.0.0:22");
	expect(IPPROTO_TCP, "fd00::1", 22, 22, nullptr);
	expect(IPPROTO_TCP, "10.0.0.1", 23, 79, nullptr);
	expect(IPPROTO_UDP, "10.0.0.1", 53, 53, "UDP 10.0.0.1:53");
	expect(IPPROTO_TCP, "10.0.0.1", 80, 80, "[::]:80");
	expect(IPPROTO_TCP, "10.0.0.1", 81, 81, nullptr);
	expect(IPPROTO_TCP, "fd00::1", 81, 81, "[::]:81");
	expect(IPPROTO_UDP, "10.0.0.1", 82, 82, nullptr);
}

static void refuses_ephemeral_ports_unless_reserved(void **state)
{
	enter_namespace();
	shell("echo 40000 50000 > /proc/sys/net/ipv4/ip_local_port_range");
	expect(IPPROTO_TCP, "10.0.0.1", 39000, 40000, "(40000-50000)");
	expect(IPPROTO_TCP, "10.0.0.1", 50001, 65535, nullptr);
	shell("echo 40000,41000-42000 > /proc/sys/net/ipv4/ip_local_reserved_ports");
	expect(IPPROTO_TCP, "10.0.0.1", 39000, 40000, nullptr);
	expect(IPPROTO_UDP, "fd00::1", 41000, 42000, nullptr);
	expect(IPPROTO_UDP, "fd00::1", 41000, 42001, "port 42001");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(refuses_the_ports_of_sockets),
		cmocka_unit_test(refuses_ephemeral_ports_unless_reserved),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
