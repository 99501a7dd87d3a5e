#include "compile/compile.h"

#include <netinet/in.h>

#include "base/problems.h"
#include "base/ticks.h"
#include "compile/views.h"
#include "config/resolve.h"

struct compiler {
	const struct compile_input *input;
	struct snapshot *new;
	struct numbering *numbering;  /* of the new snapshot's backends */
	struct conditions conditions; /* with those backends */
	struct views views;
	GHashTable *resolved; /* by pool: the same, with addresses for its DNS names */
	GArray *nodes;	      /* listeners that are yet to be added */
	struct transition_step step;
	GError **error;
};

static void *key_of(const void *data, size_t size)
{
	return GSIZE_TO_POINTER(XXH3_64bits(data, size));
}

static struct pool *resolved_pool(struct compiler *compiler, const struct config *config,
				  struct pool *pool)
{
	struct pool *resolved = g_hash_table_lookup(compiler->resolved, pool);

	if (!resolved) {
		resolved = pool_resolve(config, pool, compiler->input->intent->answers,
					compiler->new->problems);
		g_hash_table_insert(compiler->resolved, pool, resolved);
	}
	return resolved;
}

static struct base_ring *base_ring_for(struct compiler *compiler, const struct config *config,
				       const struct service *service, const struct address *vip)
{
	struct base_ring_spec spec = base_ring_spec_of(config, service, vip);
	GHashTable *topologies = compiler->input->topologies;
	const struct known_topology *cluster =
		topologies ? g_hash_table_lookup(topologies, spec.pool->name) : nullptr;

	if (cluster)
		spec.cluster = *cluster;
	if (spec.pool->follows_dns)
		spec.pool = resolved_pool(compiler, config, spec.pool);

	void *key = GSIZE_TO_POINTER(base_ring_key(&spec));
	struct base_ring *base_ring = g_hash_table_lookup(compiler->new->base_rings, key);

	if (base_ring)
		return base_ring;
	base_ring = g_hash_table_lookup(compiler->input->previous->base_rings, key);
	if (!base_ring && compiler->input->draft)
		base_ring = g_hash_table_lookup(compiler->input->draft->base_rings, key);
	base_ring = base_ring ? base_ring_ref(base_ring)
			      : base_ring_new(compiler->numbering, &spec, compiler->error);
	if (base_ring) {
		g_hash_table_insert(compiler->new->base_rings, key, base_ring);
		g_ptr_array_add(compiler->new->base_ring_list, base_ring);
	}
	return base_ring;
}

/* Sets `base ring` and `from`. */
static bool find_base_rings(struct compiler *compiler, struct listener_state *listener)
{
	const struct config *config = compiler->input->intent->config;
	const struct migration *migration =
		g_hash_table_lookup(compiler->views.migrations, listener->service->pool);
	const struct service *before =
		migration ? service_before(migration->from, config, listener->service) : nullptr;
	const struct address *vip = listener->is_file ? nullptr : &listener->at.address;

	listener->base_ring = base_ring_for(compiler, config, listener->service, vip);
	if (!listener->base_ring || !before)
		return listener->base_ring;
	listener->from = base_ring_for(compiler, migration->from, before, vip);
	if (!listener->from)
		return false;
	if (listener->from == listener->base_ring || !listener->from->members->weight)
		listener->from = nullptr;
	return true;
}

/* Once nothing moves, listeners with the same ring share one transition. A range of ports that was
 * split then becomes one listener again. */
static struct ring_transition *transition_after(struct compiler *compiler,
						struct ring_transition *old)
{
	const struct transition_step *step = &compiler->step;
	uintptr_t name[] = { (uintptr_t)old, (uintptr_t)step->packed, (uintptr_t)step->staged,
			     step->timeout, step->names_other };
	void *key = key_of(name, sizeof(name));
	struct ring_transition *transition = g_hash_table_lookup(compiler->new->transitions, key);

	if (transition)
		return transition;
	transition = transition_advance(old, step, &compiler->conditions, compiler->error);
	if (!transition)
		return nullptr;
	if (old && !transition->arc_states && !transition->other) {
		name[0] = 0;

		struct ring_transition *twin =
			g_hash_table_lookup(compiler->new->transitions, key_of(name, sizeof(name)));

		if (twin) {
			transition_unref(transition);
			transition = transition_ref(twin);
		} else {
			g_hash_table_insert(compiler->new->transitions, key_of(name, sizeof(name)),
					    transition_ref(transition));
		}
	}
	g_hash_table_insert(compiler->new->transitions, key, transition);
	return transition;
}

static bool add_part(struct compiler *compiler, struct listener_state listener, uint32_t first,
		     uint32_t last, const struct listener_state *past)
{
	GArray *listeners = compiler->new->listeners;
	bool continues = past &&
			 forward_modes[past->forward].translates ==
				 forward_modes[listener.forward].translates &&
			 past->steer == listener.steer;

	listener.transition = transition_after(compiler, continues ? past->transition : nullptr);
	if (!listener.transition)
		return false;

	struct listener_state *previous =
		first > listener.at.first
			? &g_array_index(listeners, struct listener_state, listeners->len - 1)
			: nullptr;

	if (previous && previous->transition == listener.transition) {
		previous->at.last = last;
		return true;
	}
	listener.at.first = first;
	listener.at.last = last;
	g_array_append_val(listeners, listener);
	return true;
}

/* Ring history is keyed by VIP and port, so renaming a service keeps its connections. A range whose
 * ports had different rings is added in parts. */
static bool add_listener(struct compiler *compiler, struct listener_state listener)
{
	uint32_t next = listener.at.first;
	const struct listener_state *past = nullptr;

	while (compiler->input->depth == COMPILE_LIVE &&
	       (past = snapshot_overlap(compiler->input->previous, &listener.at, past))) {
		uint32_t first = MAX(past->at.first, next),
			 last = MIN(past->at.last, listener.at.last);

		if ((first > next && !add_part(compiler, listener, next, first - 1, nullptr)) ||
		    !add_part(compiler, listener, first, last, past))
			return false;
		next = last + 1;
	}
	return next > listener.at.last ||
	       add_part(compiler, listener, next, listener.at.last, nullptr);
}

static bool bind_listener(struct compiler *compiler, struct listener_state listener)
{
	const struct view *view = view_of(&compiler->views, listener.base_ring, listener.from);
	bool names_other = forward_modes[listener.forward].has_second_hop &&
			   listener.at.protocol == IPPROTO_TCP;
	bool stages = listener.from && names_other;
	const struct view *target =
		view && stages ? view_of(&compiler->views, listener.base_ring, nullptr) : nullptr;

	if (!view || (stages && !target))
		return false;
	listener.all_down = view->all_down;
	compiler->step.packed = listener_avoids_closed_ports(&listener)
					? view_around_closed_ports(&compiler->views, view->packed)
					: view->packed;
	compiler->step.staged = target ? target->packed : nullptr;
	compiler->step.names_other = names_other;
	compiler->step.timeout = tracks_motion(listener.forward, listener.steer)
					 ? ticks_from_milliseconds(service_flow_timeout(
						   listener.service, listener.at.protocol))
					 : 0;
	return compiler->step.packed && add_listener(compiler, listener);
}

static struct keyed_ring keyed(const struct view *view, const struct base_ring *base_ring)
{
	return (struct keyed_ring){ view->packed, base_ring->pool->ring };
}

/* Between two kinds of ring, the spliced one that `step` has would hash half of the keys wrongly.
 * Each ring then fails over by itself, and one that has nothing left leaves all to the other. */
static bool add_migration(struct compiler *compiler, const struct listener_state *frontend,
			  struct publication_step *step)
{
	const struct migration *migration =
		g_hash_table_lookup(compiler->views.migrations, frontend->service->pool);
	bool alike = frontend->from->pool->ring == frontend->base_ring->pool->ring;
	const struct view *from = view_of(&compiler->views, frontend->from, nullptr);
	const struct view *to =
		from && !alike ? view_of(&compiler->views, frontend->base_ring, nullptr) : from;

	if (!to)
		return false;
	step->progress = (uint64_t)(migration->fraction * RING_SIZE);
	step->from_ring = keyed(from, frontend->from);
	if (alike)
		return true;

	struct keyed_ring to_ring = keyed(to, frontend->base_ring);

	if (from->all_down != to->all_down)
		step->live = key_map_of(to->all_down ? step->from_ring : to_ring);
	else if (step->progress)
		step->live = (struct key_map){ { to_ring, step->from_ring }, step->progress };
	else
		step->live = key_map_of(step->from_ring);
	return true;
}

static bool bind_file(struct compiler *compiler, struct listener_state frontend)
{
	const struct view *view = view_of(&compiler->views, frontend.base_ring, frontend.from);
	const struct listener_state *past =
		snapshot_overlap(compiler->input->previous, &frontend.at, nullptr);

	if (!view)
		return false;

	struct publication_step step = { key_map_of(keyed(view, frontend.base_ring)),
					 frontend.base_ring,
					 frontend.from,
					 .progress = RING_SIZE,
					 .backends = compiler->new->backends,
					 .effective_weights = compiler->views.effective_weights,
					 .drained = compiler->views.drained };

	compiler->step = (struct transition_step){ view->packed };
	if ((frontend.from && !add_migration(compiler, &frontend, &step)) ||
	    !(frontend.transition = transition_after(compiler, nullptr)) ||
	    !(frontend.publication = publication_advance(past ? past->publication : nullptr, &step,
							 compiler->error)))
		return false;
	frontend.all_down = view->all_down;
	g_ptr_array_add(compiler->new->publications, frontend.publication);
	g_array_append_val(compiler->new->listeners, frontend);
	return true;
}

static bool bind_node(struct compiler *compiler, struct listener_state listener, uint32_t id,
		      GHashTable *taken)
{
	const struct backend_entry *node = backend_list_at(compiler->new->backends, id);
	struct endpoint port = { listener.at.address, node->at.port };
	struct listener_state *other =
		snapshot_find(compiler->new, &port.address, IPPROTO_TCP, port.port);

	if (!g_hash_table_add(taken, g_memdup2(&port, sizeof(port))) ||
	    (other && other->service != listener.service)) {
		problem_add(compiler->new->problems, "node_port_taken",
			    "give every node a `port` of its own",
			    "service \"%s\": node %s cannot be reached at %s, which is taken",
			    listener.service->name, show_endpoint(&node->at).text,
			    show_endpoint(&port).text);
		return true;
	}
	compiler->step = (struct transition_step){ view_of_one(&compiler->views, id) };
	if (!compiler->step.packed)
		return false;
	listener.transition = transition_after(compiler, nullptr);
	listener.at.first = listener.at.last = port.port;
	listener.to_one_node = !other;
	if (other)
		*other = listener;
	else
		g_array_append_val(compiler->nodes, listener);
	return listener.transition;
}

/* Under `steer: node`, each node's port is a listener too. */
static bool bind_nodes(struct compiler *compiler)
{
	g_autoptr(GHashTable) taken =
		g_hash_table_new_full(endpoint_hash, endpoint_same, g_free, nullptr);
	g_autoptr(GArray) nodes = compiler->nodes =
		g_array_new(false, false, sizeof(struct listener_state));
	g_autoptr(GArray) entrances = g_array_new(false, false, sizeof(struct listener_state));

	EACH_LISTENER(listener, compiler->new)
		if (steer_modes[listener->steer].layout == LAYOUT_NODES)
			g_array_append_vals(entrances, listener, 1);
	for (guint i = 0; i < entrances->len; i++) {
		struct listener_state listener = g_array_index(entrances, struct listener_state, i);

		for (uint32_t n = 0; n < listener.base_ring->count; n++)
			if (!bind_node(compiler, listener, listener.base_ring->ids[n], taken))
				return false;
	}
	if (nodes->len) {
		g_array_append_vals(compiler->new->listeners, nodes->data, nodes->len);
		snapshot_sort(compiler->new);
	}
	return true;
}

static bool run_compiler(struct compiler *compiler)
{
	const struct config *config = compiler->input->intent->config;
	g_autoptr(GArray) listeners = g_array_new(false, false, sizeof(struct listener_state));

	EACH_SERVICE(service, config) {
		for (uint32_t l = 0; l < service->listener_count; l++) {
			struct listener_state listener = { service->listeners[l], service->forward,
							   service->steer, .service = service,
							   .first_port =
								   service->listeners[l].first };

			if (!find_base_rings(compiler, &listener))
				return false;
			g_array_append_val(listeners, listener);
		}
		if (service->publish) {
			struct listener_state frontend = file_frontend(service);

			frontend.service = service;
			if (!find_base_rings(compiler, &frontend))
				return false;
			g_array_append_val(listeners, frontend);
		}
	}
	if (compiler->input->depth == COMPILE_DRAFT) {
		g_array_append_vals(compiler->new->listeners, listeners->data, listeners->len);
		snapshot_sort(compiler->new);
		return true;
	}
	views_weigh(&compiler->views, compiler->numbering, compiler->input->intent->drains);
	EACH_ELEMENT(struct listener_state, frontend, listeners)
		if (!(frontend->is_file ? bind_file : bind_listener)(compiler, *frontend))
			return false;
	snapshot_sort(compiler->new);
	return bind_nodes(compiler);
}

struct snapshot *compile(const struct compile_input *input, GError **error)
{
	const struct intent *intent = input->intent;
	g_autoptr(Snapshot) snapshot = snapshot_new(input->conditions.backends);
	g_auto(Numbering) numbers = { snapshot->backends };
	g_autoptr(GHashTable) migrations = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GHashTable) resolved =
		g_hash_table_new_full(nullptr, nullptr, nullptr, (GDestroyNotify)pool_unref);
	struct compiler compiler = { input,
				     snapshot,
				     &numbers,
				     input->conditions,
				     { snapshot, input->previous, migrations, error },
				     resolved,
				     .error = error };

	compiler.conditions.backends = snapshot->backends;
	snapshot->config = config_ref(intent->config);
	EACH_MIGRATION(migration, intent)
		g_hash_table_insert(migrations, migration->pool, migration);

	bool done = run_compiler(&compiler);

	if (done && input->depth == COMPILE_LIVE)
		snapshot_add_filters(snapshot, input->previous);
	views_clear(&compiler.views);
	return done ? g_steal_pointer(&snapshot) : nullptr;
}
