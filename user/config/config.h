/* The configuration. Once read it never changes; configs and pools are shared by reference count.
 * Lists of strings end with nullptr and are never nullptr themselves. Durations are in
 * milliseconds. */
#pragma once

#include "base/prefix_list.h"
#include "base/tls.h"
#include "capacity.h"
#include "config/health.h"
#include "config/quic_id.h"
#include "config/traits.h"
#include "ring/ring.h"

#define MAX_CONFIG_BYTES (32 << 20)
#define MAX_NAME_BYTES 255
#define MAX_LABELS 32 /* on one backend, or in one `require` */
#define MAX_SEEDS 64

struct backend {
	char *address; /* as written */
	struct endpoint at;
	char *name; /* or nullptr */
	uint32_t weight;
	char **labels;	 /* sorted */
	char *canonical; /* `at` as text, or nullptr if `address` is just that */
	bool backup;
	uint32_t max_connections; /* 0: no limit */
	/* For `srv` and a host name: what to look up. `at.address` is then only a hash of it, and
	 * `address` is the name. See config/resolve.h. */
	char *query;
	char *found_by;	 /* the `address` of such an entry, in each backend that it gives */
	uint64_t digest; /* equal for backends that are written the same */
	struct quic_id quic_id;
};

enum all_down { ALL_DOWN_USE, ALL_DOWN_REFUSE };
enum on_down { ON_DOWN_KEEP, ON_DOWN_RESET };

struct pool {
	char *name;
	enum ring_kind ring;
	uint32_t points;
	struct health health;
	enum all_down all_down;
	enum on_down on_down;
	int64_t slow_start;
	struct backend *backends; /* in the order written; none if the pool follows a cluster */
	uint32_t backend_count;
	bool follows_dns;     /* some have a `query` */
	char **redis_cluster; /* seeds, as HOST:PORT */
	char *user, *password_file;
	bool tls; /* for questions to Redis */
	struct tls_files tls_files;
	bool checked;	 /* by itself, in some config; so other configs that share it need not */
	GBytes *text;	 /* the pool as config_print() prints it */
	uint64_t digest; /* equal for pools that mean the same, whatever the order of backends */
};

/* One address and protocol. Under `steer: slot` it has all 16,384 ports. */
struct listener {
	struct address address;
	uint16_t first, last; /* ports, inclusive */
	uint8_t protocol;     /* IPPROTO_TCP or IPPROTO_UDP */
};

enum { TIMEOUT_DEFAULT = -1 };

struct service {
	char *name;
	struct listener *listeners; /* each `listen` with each `protocol`, sorted */
	uint32_t listener_count;
	char *publish;	    /* the file that holds its ring, or nullptr */
	uint32_t protocols; /* SERVES_TCP, SERVES_UDP or both */
	char *pool;
	char **require; /* sorted */
	enum forward forward;
	enum steer steer;
	int64_t flow_timeout;	  /* or TIMEOUT_DEFAULT: see service_flow_timeout() */
	struct prefix_list allow; /* none: everyone */
	struct prefix_list deny;
	uint32_t rate_limit;  /* new connections a second from one source; 0: any number */
	uint32_t udp_replies; /* 0 or 1 */
	uint32_t gue_port;
	bool proxy_protocol;
	GBytes *text;
	uint64_t digest;
};

enum xdp_choice { XDP_CHOICE_AUTO, XDP_CHOICE_NATIVE, XDP_CHOICE_GENERIC };

/* As a config spells an xdp_choice, a ring_kind, an all_down and an on_down, and then nullptr. */
extern const char *const xdp_names[], *const ring_names[], *const all_down_names[],
								   *const on_down_names[];

/* Everything but the pools and services. */
struct settings {
	char **interfaces;
	enum xdp_choice xdp;
	struct endpoint metrics; /* port 0: off */
	uint32_t announce_table; /* the routing table that BIRD reads; 0: off */
	uint32_t tracked_flows;
	uint32_t nat_flows;
	struct address *nat_sources; /* none: the source address of the route to each backend */
	uint32_t nat_source_count;
	uint16_t nat_first_port, nat_last_port;
	GBytes *text;
};

struct config {
	struct settings *settings;
	GPtrArray *pools, *services; /* in the order written */
	GHashTable *pools_by_name, *services_by_name;
	uint64_t digest; /* equal for configs that mean the same */
	GArray *claims;	 /* every service's listeners, sorted; see config_claimant() */
	uint64_t points; /* in all distinct rings */
	uint32_t backend_count;
};

#define EACH_POOL(name, config) EACH_POINTER(struct pool, name, (config)->pools)
#define EACH_SERVICE(name, config) EACH_POINTER(struct service, name, (config)->services)

/* `name` is the file that errors cite. Relative paths in the text start from that file's folder. */
struct config *config_parse(const char *name, const char *text, size_t size, GError **error);
/* The file's bytes ("-" is standard input), refused at once if over the limit. */
GBytes *config_read_file(const char *path, GError **error);
struct config *config_load(const char *path, GError **error);
/* YAML that config_parse() turns into the same config. */
GBytes *config_print(const struct config *config);

struct config *config_ref(struct config *config);
void config_unref(struct config *config);
typedef struct config Config;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Config, config_unref)
struct pool *pool_ref(struct pool *pool);
void pool_unref(struct pool *pool);
typedef struct pool Pool;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pool, pool_unref)
struct service *service_ref(struct service *service);
void service_unref(struct service *service);

/* nullptr if there is none by that name; the error lists the names that there are. */
struct pool *config_pool(const struct config *config, const char *name, GError **error);
struct service *config_service(const struct config *config, const char *name, GError **error);
/* False if its services only publish, and so need no root, BPF or interface. */
bool config_needs_xdp(const struct config *config);
/* Refuses addresses that no forwarded packet can carry. `text` is how the user wrote it. */
bool check_unicast(const struct address *address, const char *text, GError **error);
/* "203.0.113.1:80" or "[2001:db8::1]:8000-8099". */
struct shown show_listener(const struct listener *listener);
int64_t service_flow_timeout(const struct service *service, uint8_t protocol);
/* Whether a silent NAT connection outlives that timeout, for as long as its room is not needed. */
bool service_lingers(const struct service *service, uint8_t protocol);
/* What becomes of new flows while all of its backends are down: "all are used", or the like. */
const char *explain_all_down(const struct pool *pool);
/* Whether they name the same pool and `require` the same labels. */
bool services_select_alike(const struct service *a, const struct service *b);
/* A hash that is equal for services that select alike. */
uint64_t service_selection(const struct service *service);
/* The text that is hashed to place the backend on its pool's ring. */
const char *backend_key(const struct pool *pool, const struct backend *backend);
bool backend_is_srv(const struct backend *backend);
bool backend_has_labels(const struct backend *backend, char **labels);
/* By address, with or without its port, by name, or by DNS name. Fails if none or several match. */
const struct backend *pool_backend(const struct pool *pool, const char *text, GError **error);

/* Edits return a new config, checked like a file, that shares what they leave alone.
 * Of a new backend they read `address`, `weight`, `backup`, and `name` and `labels` unless nullptr.
 */
struct config *config_add_backend(const struct config *config, const char *pool,
				  const struct backend *backend, GError **error);
struct config *config_remove_backend(const struct config *config, const char *pool,
				     const char *backend, GError **error);
struct config *config_set_weight(const struct config *config, const char *pool, const char *backend,
				 uint32_t weight, GError **error);
/* With each service's `deny` as `edit` returns it. A `service` of nullptr means all that listen. */
struct config *config_edit_deny(const struct config *config, const char *service,
				const struct prefix_list *prefixes, prefix_list_edit *edit,
				GError **error);
/* `config`, but with that pool as `earlier` has it, and with each service that uses it, if
 * `earlier` has that service, back on its earlier pool and `require`. */
struct config *config_restore_pool(const struct config *config, const struct config *earlier,
				   const char *pool, GError **error);

/* For user/config/ alone, which may change a part until it seals it. A new config has no pools or
 * services, and a reference to the settings, or new blank ones for nullptr. */
struct config *config_new(struct settings *settings);

void backend_clear(struct backend *backend);
struct backend backend_copy(const struct backend *backend);
/* With no backends, to fill in and then pool_seal(). */
struct pool *pool_copy_settings(const struct pool *pool);
