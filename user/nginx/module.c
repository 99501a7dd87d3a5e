/* ngx_http_ringlb_module: the `ringlb` directive and $ringlb_previous. docs/caches.md is its
 * manual. */
#include "nginx/balancer.h"

enum { DEFAULT_IDLE = 32, BOUND_DIGITS = 3, BOUND_UNIT = 1000 };

/* nginx makes one for every `server` and `upstream` block. */
struct ring_block {
	struct ring_upstream *upstream;
};

[[gnu::visibility("default")]] extern ngx_module_t ngx_http_ringlb_module;

static struct ring_upstream *upstream_of(const ngx_http_upstream_srv_conf_t *us)
{
	const struct ring_block *block =
		us->srv_conf ? ngx_http_conf_upstream_srv_conf(us, ngx_http_ringlb_module)
			     : nullptr;

	return block ? block->upstream : nullptr;
}

static ngx_int_t init_peer(ngx_http_request_t *r, ngx_http_upstream_srv_conf_t *us)
{
	return balancer_start(r, upstream_of(us));
}

/* The value that the block gives one of the settings of nginx's own keepalive module. That module's
 * struct is private, but its table of directives says where each value is. */
static ngx_uint_t keepalive_setting(const ngx_cycle_t *cycle,
				    const ngx_http_upstream_srv_conf_t *us, const char *name,
				    ngx_uint_t otherwise)
{
	static_assert(sizeof(ngx_msec_t) == sizeof(ngx_uint_t));

	for (ngx_module_t *const *other = cycle->modules; *other; other++) {
		if (strcmp((*other)->name, "ngx_http_upstream_keepalive_module"))
			continue;
		for (const ngx_command_t *c = (*other)->commands; c->name.len; c++) {
			const char *settings = us->srv_conf[(*other)->ctx_index];
			const ngx_uint_t *value = (const ngx_uint_t *)(settings + c->offset);

			if (!ngx_strcmp(c->name.data, name) && *value != NGX_CONF_UNSET_UINT)
				return *value;
		}
	}
	return otherwise;
}

static ngx_int_t init_upstream(ngx_conf_t *cf, ngx_http_upstream_srv_conf_t *us)
{
	struct ring_upstream *upstream = upstream_of(us);
	struct keepalive_limits *limits = &upstream->keepalive;
	ngx_http_upstream_rr_peers_t *no_peers = ngx_pcalloc(cf->pool, sizeof(*no_peers));

	if (!no_peers)
		return NGX_ERROR;
	if (us->servers->nelts > 1)
		ngx_log_error(NGX_LOG_WARN, cf->log, 0,
			      "ringlb: the servers of upstream \"%V\" in %s:%ui are not used; "
			      "its backends come from the ring",
			      &us->host, us->file_name, us->line);
	if (upstream->bound > 0) {
		upstream->loads = ngx_http_conf_get_module_main_conf(cf, ngx_http_ringlb_module);
		upstream->loads->wanted = true;
	}
	/* The defaults are nginx's. */
	limits->requests = keepalive_setting(cf->cycle, us, "keepalive_requests", 1000);
	limits->lifetime = keepalive_setting(cf->cycle, us, "keepalive_time", 3600000);
	limits->timeout = keepalive_setting(cf->cycle, us, "keepalive_timeout", 60000);
	/* A `zone` directive copies this list. */
	no_peers->name = &us->host;
	us->peer.data = no_peers;
	us->peer.init = init_peer;
	return NGX_OK;
}

static bool strip_prefix(ngx_str_t *text, const char *prefix)
{
	size_t length = strlen(prefix);

	if (text->len < length || ngx_strncmp(text->data, prefix, length))
		return false;
	*text = (ngx_str_t){ text->len - length, text->data + length };
	return true;
}

/* Returns what is wrong with the option, if anything. */
static const char *read_option(ngx_str_t option, struct ring_upstream *upstream)
{
	if (strip_prefix(&option, "keepalive=")) {
		ngx_int_t idle = ngx_atoi(option.data, option.len);

		upstream->keepalive.idle = idle;
		return idle < 0 ? "give the number of idle connections for each backend, or 0"
				: nullptr;
	}
	if (strip_prefix(&option, "bound=")) {
		ngx_int_t bound = ngx_atofp(option.data, option.len, BOUND_DIGITS);

		upstream->bound = (double)bound / BOUND_UNIT;
		return bound < BOUND_UNIT ? "give a factor of 1 or more with up to three decimals, "
					    "such as 1.25"
					  : nullptr;
	}
	return "the options are keepalive=N and bound=FACTOR";
}

static char *read_directive(ngx_conf_t *cf, ngx_command_t *command, void *conf)
{
	ngx_http_upstream_srv_conf_t *us =
		ngx_http_conf_get_module_srv_conf(cf, ngx_http_upstream_module);
	struct ring_block *block = conf;
	ngx_str_t *words = cf->args->elts;

	if (block->upstream)
		return "is duplicate";
	struct ring_upstream *upstream = ngx_pcalloc(cf->pool, sizeof(*upstream));
	/* nginx refuses an upstream with no server, so it gets one with no address. */
	ngx_http_upstream_server_t *placeholder = ngx_array_push(us->servers);

	if (!upstream || !placeholder)
		return NGX_CONF_ERROR;
	*placeholder = (ngx_http_upstream_server_t){ .down = true };
	upstream->keepalive.idle = DEFAULT_IDLE;
	for (size_t i = 3; i < cf->args->nelts; i++) {
		const char *problem = read_option(words[i], upstream);

		if (problem) {
			ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "ringlb: invalid \"%V\": %s",
					   &words[i], problem);
			return NGX_CONF_ERROR;
		}
	}
	ngx_http_compile_complex_value_t key = { .cf = cf,
						 .value = &words[2],
						 .complex_value = &upstream->key };

	if (!ring_path_compile(cf, words[1], &upstream->path) ||
	    ngx_http_compile_complex_value(&key) != NGX_OK)
		return NGX_CONF_ERROR;
	if (us->peer.init_upstream)
		ngx_conf_log_error(NGX_LOG_WARN, cf, 0, "load balancing method redefined");
	us->peer.init_upstream = init_upstream;
	block->upstream = upstream;
	return NGX_CONF_OK;
}

static bool has_name(const ngx_http_upstream_srv_conf_t *us, ngx_str_t name)
{
	return us->host.len == name.len && !ngx_strncasecmp(us->host.data, name.data, name.len);
}

/* nginx writes a request's headers before it looks its upstream up, so this does that too. Outside
 * a proxied request, a config with one ring upstream leaves no doubt which is meant. */
static struct ring_upstream *upstream_of_request(ngx_http_request_t *r)
{
	ngx_http_upstream_main_conf_t *all =
		ngx_http_get_module_main_conf(r, ngx_http_upstream_module);
	ngx_http_upstream_srv_conf_t **blocks = all->upstreams.elts;
	const ngx_http_upstream_t *u = r->upstream;
	struct ring_upstream *found = nullptr;

	if (u && u->conf && !u->resolved)
		return u->conf->upstream ? upstream_of(u->conf->upstream) : nullptr;
	for (size_t i = 0; i < all->upstreams.nelts; i++) {
		if (!upstream_of(blocks[i]) ||
		    (u && u->resolved && !has_name(blocks[i], u->resolved->host)))
			continue;
		if (found)
			return nullptr;
		found = upstream_of(blocks[i]);
	}
	return found;
}

static ngx_int_t get_previous(ngx_http_request_t *r, ngx_http_variable_value_t *value,
			      uintptr_t unused)
{
	struct ring_upstream *upstream = upstream_of_request(r);
	ngx_str_t address = ngx_string("");

	if (upstream && balancer_previous(r, upstream, &address) != NGX_OK)
		return NGX_ERROR;
	*value = (ngx_http_variable_value_t){ .len = address.len,
					      .valid = true,
					      .data = address.data };
	return NGX_OK;
}

static ngx_int_t add_variables(ngx_conf_t *cf)
{
	ngx_str_t name = ngx_string("ringlb_previous");
	ngx_http_variable_t *variable = ngx_http_add_variable(cf, &name, NGX_HTTP_VAR_NOCACHEABLE);

	if (!variable)
		return NGX_ERROR;
	variable->get_handler = get_previous;
	return NGX_OK;
}

static void *create_block(ngx_conf_t *cf)
{
	return ngx_pcalloc(cf->pool, sizeof(struct ring_block));
}

static void *create_loads(ngx_conf_t *cf)
{
	return ngx_pcalloc(cf->pool, sizeof(struct load_table));
}

/* Only now is the number of workers known. */
static ngx_int_t init_module(ngx_cycle_t *cycle)
{
	struct load_table *loads =
		ngx_http_cycle_get_module_main_conf(cycle, ngx_http_ringlb_module);

	return loads && loads->wanted ? loads_map(loads, cycle) : NGX_OK;
}

static ngx_int_t init_process(ngx_cycle_t *cycle)
{
	struct load_table *loads =
		ngx_http_cycle_get_module_main_conf(cycle, ngx_http_ringlb_module);

	/* The cache manager and loader would pass for worker 0. */
	if (ngx_process == NGX_PROCESS_HELPER)
		return NGX_OK;
	keepalive_start_worker(cycle);
	if (loads && loads->wanted)
		loads_start_worker(loads);
	return NGX_OK;
}

static ngx_command_t directives[] = {
	{ ngx_string("ringlb"), NGX_HTTP_UPS_CONF | NGX_CONF_2MORE, read_directive,
	  NGX_HTTP_SRV_CONF_OFFSET },
	ngx_null_command,
};

static ngx_http_module_t http_hooks = {
	.preconfiguration = add_variables,
	.create_main_conf = create_loads,
	.create_srv_conf = create_block,
};

ngx_module_t ngx_http_ringlb_module = {
	NGX_MODULE_V1,		 .ctx = &http_hooks,	     .commands = directives,
	.type = NGX_HTTP_MODULE, .init_module = init_module, .init_process = init_process,
};

/* What `load_module` looks for. */
[[gnu::visibility("default")]] ngx_module_t *ngx_modules[] = { &ngx_http_ringlb_module, nullptr };
[[gnu::visibility("default")]] char *ngx_module_names[] = { "ngx_http_ringlb_module", nullptr };
