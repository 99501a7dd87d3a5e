#include "gateway/budget.h"

#include "base/log.h"
#include "base/sockets.h"

enum { DEFAULT_MAX_CLIENTS = 50000 };
/* Standard streams, listeners, the main loop and metrics scrapes; and each thread's loop. */
enum { OWN_FILES = 24, FILES_PER_THREAD = 4 };
enum { USUAL_PORTS = 28232 };

/* How many connections this host can open to one address and port. */
static uint32_t count_ports(void)
{
	g_autofree char *range = nullptr;
	char *rest;

	if (!g_file_get_contents("/proc/sys/net/ipv4/ip_local_port_range", &range, nullptr,
				 nullptr))
		return USUAL_PORTS;

	uint64_t first = g_ascii_strtoull(range, &rest, 10);

	return g_ascii_strtoull(rest, nullptr, 10) - first + 1;
}

bool budget_init(struct budget *budget, uint32_t max_clients, uint32_t threads, GError **error)
{
	uint32_t limit = raise_file_limit(), own = OWN_FILES + FILES_PER_THREAD * threads;

	if (limit < 2 * own)
		return fail(error,
			    "the limit on open files is %u, and the gateway needs %u; raise it "
			    "(ulimit -n, or LimitNOFILE) or lower --threads",
			    limit, 2 * own);
	budget->files = limit - own;
	budget->for_clients = MIN(limit / 8 * 7, budget->files - own / 2);
	if (max_clients > budget->for_clients)
		return fail(error,
			    "the limit on open files allows %u clients, not %u; raise it (ulimit "
			    "-n, or LimitNOFILE) or lower --max-clients",
			    budget->for_clients, max_clients);
	budget->max_clients =
		max_clients ? max_clients : MIN(budget->for_clients / 2, DEFAULT_MAX_CLIENTS);
	budget->reserved = budget->max_clients <= budget->for_clients / 2;
	budget->ports = count_ports() / 4 * 3 / threads;
	if (!budget->reserved)
		log_warning("with %u open files, not all of %u clients can block or subscribe at "
			    "once; raise the limit (ulimit -n, or LimitNOFILE) to %u",
			    limit, max_clients, (max_clients * 2 + 6) / 7 * 8);
	return true;
}

void budget_note_nodes(struct budget *budget, int change)
{
	budget->by_gateway += change;
}

/* Shared upstreams that have borrowed the clients' descriptors do not keep a client out: the idle
 * ones are closed at the next review. */
bool budget_admit_client(struct budget *budget)
{
	budget->by_clients += 1 + budget->reserved;
	if (budget->by_clients <= budget->for_clients)
		return true;
	budget_release_client(budget);
	return false;
}

void budget_release_client(struct budget *budget)
{
	budget->by_clients -= 1 + budget->reserved;
}
