#include "config/foreign_words.h"

#include "base/each.h"

static const struct {
	const char *theirs[6], *ours;
} translations[] = {
	{ { "virtual_server", "vip" }, "services" },
	{ { "real_server", "real", "reals" }, "backends" },
	{ { "lb_kind", "lvs_method" }, "forward" },
	{ { "dr", "gatewaying", "dsr" }, "forward: l2" },
	{ { "tun", "tunnel" }, "forward: ipip" },
	{ { "masq", "masquerading" }, "forward: dnat" },
	{ { "fullnat", "snat" }, "forward: nat" },
	{ { "lb_algo", "lvs_sched", "scheduler" }, "steer" },
	{ { "rr", "wrr" }, "steer: flow" },
	{ { "lc", "wlc", "sed", "nq", "leastconn" }, "steer: least" },
	{ { "sh", "hash_no_src_port" }, "steer: client" },
	{ { "persistence_timeout" }, "steer: client" },
	{ { "mh", "maglev" }, "ring: balanced" },
	{ { "quic_vip" }, "steer: quic" },
	{ { "lru_bypass" }, "flow_timeout: 0" },
	{ { "sorry_server" }, "backup: true" },
	{ { "uthreshold" }, "max_connections" },
	{ { "inhibit_on_failure" }, "on_down: keep" },
	{ { "tcp_check" }, "health: {tcp: true}" },
	{ { "http_get" }, "health: {http: /path}" },
	{ { "ssl_get" }, "health: {https: /path}" },
	{ { "udp_check" }, "health: {udp: true}" },
	{ { "dns_check" }, "health: {dns: example.com}" },
	{ { "misc_check" }, "health: {command: ./check}" },
	{ { "delay_loop" }, "health: {interval: 2s}" },
	{ { "connect_timeout" }, "health: {timeout: 1s}" },
	{ { "retry", "nb_get_retry" }, "health: {fall: 3}" },
	{ { "connect_port" }, "health: {port: 8080}" },
	{ { "virtualhost" }, "health: {host: example.com}" },
};

const char *our_word_for(const char *word)
{
	g_autofree char *plain = g_strdelimit(g_ascii_strdown(word, -1), "-", '_');

	EACH_OF(row, translations, G_N_ELEMENTS(translations))
		if (g_strv_contains(row->theirs, plain))
			return row->ours;
	return nullptr;
}
