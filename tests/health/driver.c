/* Runs the prober alone. Each line of input is a JSON command, answered with every check's report.
 * A path that is not direct goes out of eth0 to the backend's MAC address, as with `forward: l2`.
 * A direct one uses a kernel socket, unless the command says `raw`.
 */
#include <jansson.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <netinet/in.h>
#include <stdio.h>
#include <time.h>

#include "health/prober.h"

struct checked_host {
	struct check *check;
	struct ether_addr mac;
	unsigned changes;
};

static struct prober *prober;
static GPtrArray *targets;
static struct address from;
static int link_socket;
static int64_t lose_every, packets, unresolved, longest_turn;
static bool done, always_raw;

static const char *text_of(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

static int64_t number_of(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static bool source(void *target, const struct probe_path *path, struct probe_source *chosen,
		   GError **error)
{
	chosen->address = from;
	chosen->raw = always_raw || !path->direct;
	return from.halves[1] || fail(error, "no route");
}

static bool send_frame(void *user, const struct probe_path *path, const void *packet, size_t size,
		       GError **error)
{
	struct sockaddr_ll to = { AF_PACKET, htons(address_is_ipv6(&from) ? ETH_P_IPV6 : ETH_P_IP),
				  (int)if_nametoindex("eth0"), .sll_halen = ETH_ALEN };

	if (unresolved-- > 0)
		return fail(error, "the next hop is unresolved");
	if (lose_every && packets++ % lose_every == 0)
		return true;
	memcpy(to.sll_addr, &((struct checked_host *)user)->mac, ETH_ALEN);
	return sendto(link_socket, packet, size, 0, (struct sockaddr *)&to, sizeof(to)) >= 0 ||
	       fail(error, "%m");
}

static void changed(void *target)
{
	((struct checked_host *)target)->changes++;
}

static const struct probe_plan *read_plan(const json_t *spec)
{
	const json_t *list = json_object_get(spec, "paths");
	g_autofree struct probe_path *paths = g_new0(struct probe_path, json_array_size(list));
	struct probe_plan plan = { { number_of(spec, "kind"), (char *)text_of(spec, "target"),
				     (char *)text_of(spec, "host"), number_of(spec, "port"),
				     number_of(spec, "interval"), number_of(spec, "timeout"),
				     number_of(spec, "rise"), number_of(spec, "fall") },
				   text_of(spec, "user"),
				   text_of(spec, "password"),
				   paths,
				   json_array_size(list) };
	const struct tls_files verified = { (char *)text_of(spec, "ca") };
	uint64_t status = number_of(spec, "status");

	plan.health.body = (char *)text_of(spec, "body");
	plan.health.send = (char *)text_of(spec, "send");
	plan.health.command = (char *)text_of(spec, "command");
	plan.health.statuses[status / 64] = (uint64_t)!!status << status % 64;
	plan.pool = text_of(spec, "pool") ?: "web";
	plan.tls_files = plan.health.kind == HEALTH_HTTPS ? &verified : nullptr;
	for (size_t i = 0; i < plan.path_count; i++) {
		const char *vip = json_string_value(json_array_get(list, i));

		paths[i].protocol = number_of(spec, "protocol");
		paths[i].proxy_protocol = json_is_true(json_object_get(spec, "proxy_protocol"));
		paths[i].direct = !vip || !endpoint_parse(vip, &paths[i].to, nullptr);
		paths[i].forward = vip ? FORWARD_L2 : FORWARD_NAT;
	}
	return probe_plan_copy(&plan);
}

static void start(const json_t *spec, const struct probe_plan *plan, enum verdict verdict)
{
	struct checked_host *target = g_new0(struct checked_host, 1);
	struct endpoint at;

	if (!endpoint_parse(text_of(spec, "address"), &at, nullptr) ||
	    !ether_aton_r(text_of(spec, "mac"), &target->mac))
		abort();
	target->check = check_start(prober, plan, &at, verdict, target);
	g_ptr_array_add(targets, target);
}

static void obey(const json_t *command)
{
	const json_t *backends = json_object_get(command, "backends");

	g_usleep(number_of(command, "stall") * 1000);
	if (!json_object_get(command, "paths"))
		return;

	const struct probe_plan *plan = read_plan(command);

	address_parse(text_of(command, "source"), &from, nullptr);
	lose_every = number_of(command, "lose_every");
	always_raw = json_is_true(json_object_get(command, "raw"));
	unresolved = number_of(command, "unresolved");
	for (guint i = 0; i < targets->len; i++)
		check_set_plan(((struct checked_host *)targets->pdata[i])->check, plan);
	for (size_t i = 0; i < json_array_size(backends); i++)
		start(json_array_get(backends, i), plan, number_of(command, "verdict"));
	probe_plan_unref(plan);
}

static json_t *report(void)
{
	static const char *const verdicts[] = { "pending", "up", "down" };
	json_t *checks = json_array(), *ports = json_array();

	for (guint i = 0; i < targets->len; i++) {
		const struct checked_host *target = targets->pdata[i];
		const struct probe_report *found = check_report(target->check);

		json_array_append_new(
			checks, json_pack("{ss sb ss sI sI sI si}", "verdict",
					  verdicts[found->verdict], "silent", found->silent,
					  "error", found->error, "since", (json_int_t)found->since,
					  "probes", (json_int_t)found->probes, "failures",
					  (json_int_t)found->failures, "changes", target->changes));
	}
	for (unsigned port = 1; port <= UINT16_MAX; port++)
		if (prober_owns_port(prober, port))
			json_array_append_new(ports, json_integer(port));
	return json_pack("{so so sI}", "checks", checks, "ports", ports, "longest_turn_us",
			 (json_int_t)longest_turn);
}

static bool commanded;

static void on_command(evutil_socket_t fd, short events, void *user)
{
	json_auto_t *command = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, nullptr);

	commanded = true;
	done = !command;
	if (done)
		return;
	obey(command);

	json_auto_t *reply = report();

	json_dumpf(reply, stdout, JSON_COMPACT);
	puts("");
	fflush(stdout);
}

static int64_t cpu_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * G_USEC_PER_SEC + now.tv_nsec / 1000;
}

int main(void)
{
	struct event_base *base = event_base_new();
	struct event *input = event_new(base, 0, EV_READ | EV_PERSIST, on_command, nullptr);
	g_autoptr(GError) error = nullptr;

	prober = prober_new(base, &(struct prober_hooks){ source, send_frame, changed }, &error);
	if (!prober) {
		fprintf(stderr, "%s\n", error->message);
		return 1;
	}
	targets = g_ptr_array_new_with_free_func(g_free);
	link_socket = socket(AF_PACKET, SOCK_DGRAM, 0);
	event_add(input, nullptr);
	while (!done) {
		int64_t before = cpu_time();

		commanded = false;
		event_base_loop(base, EVLOOP_ONCE);

		int64_t turn = commanded ? 0 : cpu_time() - before;

		longest_turn = MAX(longest_turn, turn);
	}
	prober_free(prober);
	g_ptr_array_unref(targets);
	event_free(input);
	event_base_free(base);
	return 0;
}
