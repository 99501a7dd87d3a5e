#include "compile/compile.h"

#include <netinet/in.h>

#include "base/problems.h"
#include "base/ticks.h"
#include "config/resolve.h"

struct compiler {
	const struct compile_input *input;
	struct snapshot *new;
	struct numbering *numbering;  /* of the new snapshot's backends */
	struct conditions conditions; /* with those backends */
	GHashTable *views;	      /* by the base rings' keys: struct view */
	GHashTable *resolved;	      /* by pool: the same, with addresses for its DNS names */
	GHashTable *migrations;	      /* by pool */
	GArray *nodes;		      /* listeners that are yet to be added */
	uint8_t *effective_weights;   /* by backend, with 0 for a drained one */
	bool *drained;
	struct transition_step step;
	GError **error;
};

/* A base ring, or a migration between two, as health and drains leave it. */
struct view {
	struct packed_ring *packed;
	bool all_down;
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
		g_hash_table_lookup(compiler->migrations, listener->service->pool);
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

static uint64_t hash_weights(const struct compiler *compiler, const struct base_ring *base_ring,
			     uint64_t seed)
{
	g_autofree uint16_t *states = g_new(uint16_t, base_ring->count + 1);

	for (uint32_t i = 0; i < base_ring->count; i++)
		states[i] = base_ring->fixed ? 0
					     : compiler->effective_weights[base_ring->ids[i]] |
						       compiler->drained[base_ring->ids[i]] << 8;
	return XXH3_64bits_withSeed(states, base_ring->count * sizeof(*states),
				    seed ^ base_ring->key);
}

static bool any_present(const struct ring *ring, const uint8_t *effective_weights)
{
	for (uint32_t i = 0; i < ring->count; i++)
		if (effective_weights[ring->arcs[i].owner])
			return true;
	return false;
}

/* If every backend is down, the backups take over. If they are down too, nobody owns the ring under
 * `all_down: refuse`, and otherwise all are used but the drained ones. */
static struct ring *fail_over(struct compiler *compiler, const struct ring *ring,
			      const struct base_ring *base_ring, const struct base_ring *from)
{
	const struct base_ring *sides[] = { base_ring, from };
	uint32_t limit = compiler->new->backends->len;

	if (any_present(ring, compiler->effective_weights))
		return ring_fail_over(ring, compiler->effective_weights, compiler->error);
	for (int i = 0; i < (from ? 2 : 1); i++) {
		if (!sides[i]->backup_ring)
			continue;

		g_autofree struct ring *backups =
			ring_rename(sides[i]->backup_ring, sides[i]->ids, compiler->error);

		if (!backups)
			return nullptr;
		if (any_present(backups, compiler->effective_weights))
			return ring_fail_over(backups, compiler->effective_weights,
					      compiler->error);
	}
	if (base_ring->pool->all_down == ALL_DOWN_REFUSE)
		return ring_of_one(NO_BACKEND, compiler->error);

	g_autofree uint8_t *undrained = g_new(uint8_t, limit);

	for (uint32_t i = 0; i < ring->count; i++)
		undrained[ring->arcs[i].owner] =
			compiler->drained[ring->arcs[i].owner] ? 0 : WEIGHT_FULL;
	return ring_fail_over(ring, undrained, compiler->error);
}

/* An address that is in both pools has a number in each. Where it owns a position on both rings no
 * traffic moves, so the migration's percentage must not count that position. */
static struct ring *without_false_moves(const struct compiler *compiler, const struct ring *from,
					const struct ring *to)
{
	const GArray *backends = compiler->new->backends;
	struct ring *ring = ring_new((size_t)from->count + to->count, compiler->error);

	for (struct overlay o = { from, to }; ring && overlay_next(&o);)
		ring_append(ring, o.start,
			    o.owner_b && endpoint_same(&backend_list_at(backends, o.owner_a)->at,
						       &backend_list_at(backends, o.owner_b)->at)
				    ? o.owner_b
				    : o.owner_a);
	return ring;
}

static struct packed_ring *make_packed_ring(struct compiler *compiler,
					    const struct base_ring *base_ring,
					    const struct base_ring *from, double fraction)
{
	GError **error = compiler->error;
	g_autofree struct ring *ring = base_ring_numbered(base_ring, error);

	if (ring && from) {
		g_autofree struct ring *to = g_steal_pointer(&ring);
		g_autofree struct ring *old = base_ring_numbered(from, error);

		if (old && strcmp(from->pool->name, base_ring->pool->name)) {
			g_autofree struct ring *whole = old;

			old = without_false_moves(compiler, whole, to);
		}
		ring = old ? ring_splice(old, to, fraction, error) : nullptr;
	}
	if (!ring)
		return nullptr;
	return (base_ring->layout == LAYOUT_SLOTS ? packed_ring_of_slots : packed_ring_new)(
		base_ring->fixed ? g_steal_pointer(&ring)
				 : fail_over(compiler, ring, base_ring, from),
		error);
}

/* One that this snapshot, or the last one, has under that key. */
static struct packed_ring *known_packed_ring(struct compiler *compiler, void *key)
{
	struct packed_ring *packed = g_hash_table_lookup(compiler->new->packed_rings, key);

	if (!packed && (packed = packed_ring_ref(
				g_hash_table_lookup(compiler->input->previous->packed_rings, key))))
		g_hash_table_insert(compiler->new->packed_rings, key, packed);
	return packed;
}

static struct packed_ring *keep_packed_ring(struct compiler *compiler, void *key,
					    struct packed_ring *packed)
{
	if (packed)
		g_hash_table_insert(compiler->new->packed_rings, key, packed);
	return packed;
}

static bool is_all_down(const struct compiler *compiler, const struct packed_ring *packed)
{
	size_t count;
	const uint32_t *owners = packed_ring_owners(packed, &count);

	for (size_t i = 0; i < count; i++)
		if (compiler->effective_weights[owners[i]])
			return false;
	return true;
}

static const struct view *view_of(struct compiler *compiler, const struct base_ring *base_ring,
				  const struct base_ring *from)
{
	void *name = key_of((const uint64_t[]){ base_ring->key, from ? from->key : 0 },
			    2 * sizeof(uint64_t));
	struct view *view = g_hash_table_lookup(compiler->views, name);

	if (view)
		return view;

	const struct migration *migration =
		g_hash_table_lookup(compiler->migrations, base_ring->pool->name);
	double fraction = from ? migration->fraction : 1;
	uint64_t seed =
		from ? hash_weights(compiler, from, XXH3_64bits(&fraction, sizeof(fraction))) : 0;
	void *key = GSIZE_TO_POINTER(hash_weights(compiler, base_ring, seed));
	struct packed_ring *packed = known_packed_ring(compiler, key);

	if (!packed &&
	    !(packed = keep_packed_ring(compiler, key,
					make_packed_ring(compiler, base_ring, from, fraction))))
		return nullptr;
	view = NEW(struct view, packed, is_all_down(compiler, packed));
	g_hash_table_insert(compiler->views, name, view);
	return view;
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

/* The same ring less the backends whose UDP port is closed, unless that is all of them. */
static struct packed_ring *around_closed_ports(struct compiler *compiler,
					       struct packed_ring *packed)
{
	size_t count, closed = 0;
	const uint32_t *owners = packed_ring_owners(packed, &count);
	uint64_t hash = packed->points.hash.low64 ^ packed->owners.hash.low64;

	for (size_t i = 0; i < count; i++) {
		if (backend_list_at(compiler->new->backends, owners[i])->udp_closed) {
			hash = XXH3_64bits_withSeed(&owners[i], sizeof(*owners), hash);
			closed++;
		}
	}
	if (!closed || closed == count)
		return packed;

	void *key = GSIZE_TO_POINTER(hash);
	struct packed_ring *known = known_packed_ring(compiler, key);

	if (known)
		return known;

	g_autofree uint8_t *weights = g_new(uint8_t, compiler->new->backends->len);

	for (size_t i = 0; i < count; i++)
		weights[owners[i]] = backend_list_at(compiler->new->backends, owners[i])->udp_closed
					     ? 0
					     : WEIGHT_FULL;
	return keep_packed_ring(
		compiler, key,
		packed_ring_new(ring_fail_over(packed->ring, weights, compiler->error),
				compiler->error));
}

static bool bind_listener(struct compiler *compiler, struct listener_state listener)
{
	const struct view *view = view_of(compiler, listener.base_ring, listener.from);
	bool names_other = forward_modes[listener.forward].has_second_hop &&
			   listener.at.protocol == IPPROTO_TCP;
	bool stages = listener.from && names_other;
	const struct view *target =
		view && stages ? view_of(compiler, listener.base_ring, nullptr) : nullptr;

	if (!view || (stages && !target))
		return false;
	listener.all_down = view->all_down;
	compiler->step.packed = listener_avoids_closed_ports(&listener)
					? around_closed_ports(compiler, view->packed)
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
		g_hash_table_lookup(compiler->migrations, frontend->service->pool);
	bool alike = frontend->from->pool->ring == frontend->base_ring->pool->ring;
	const struct view *from = view_of(compiler, frontend->from, nullptr);
	const struct view *to =
		from && !alike ? view_of(compiler, frontend->base_ring, nullptr) : from;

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
	const struct view *view = view_of(compiler, frontend.base_ring, frontend.from);
	const struct listener_state *past =
		snapshot_overlap(compiler->input->previous, &frontend.at, nullptr);

	if (!view)
		return false;

	struct publication_step step = { key_map_of(keyed(view, frontend.base_ring)),
					 frontend.base_ring,
					 frontend.from,
					 .progress = RING_SIZE,
					 .backends = compiler->new->backends,
					 .effective_weights = compiler->effective_weights,
					 .drained = compiler->drained };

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
	void *key = key_of(&id, sizeof(id));
	struct packed_ring *packed = known_packed_ring(compiler, key);

	if (!g_hash_table_add(taken, g_memdup2(&port, sizeof(port))) ||
	    (other && other->service != listener.service)) {
		problem_add(compiler->new->problems, "node_port_taken",
			    "give every node a `port` of its own",
			    "service \"%s\": node %s cannot be reached at %s, which is taken",
			    listener.service->name, show_endpoint(&node->at).text,
			    show_endpoint(&port).text);
		return true;
	}
	if (!packed &&
	    !(packed = keep_packed_ring(compiler, key, packed_ring_of_one(id, compiler->error))))
		return false;
	compiler->step = (struct transition_step){ packed };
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

static void weigh_backends(struct compiler *compiler)
{
	const GArray *backends = compiler->new->backends, *drains = compiler->input->intent->drains;

	compiler->effective_weights = g_new(uint8_t, backends->len);
	compiler->drained = g_new0(bool, backends->len);
	for (uint32_t id = 0; id < backends->len; id++)
		compiler->effective_weights[id] = backend_list_at(backends, id)->effective_weight;
	EACH_ELEMENT(const struct drain, drain, drains) {
		uint32_t id = numbering_find(compiler->numbering, drain->pool, &drain->at);

		compiler->effective_weights[id] = 0;
		compiler->drained[id] = id != NO_BACKEND;
	}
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
	weigh_backends(compiler);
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
	g_autoptr(GHashTable) views = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
	g_autoptr(GHashTable) migrations = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GHashTable) resolved =
		g_hash_table_new_full(nullptr, nullptr, nullptr, (GDestroyNotify)pool_unref);
	struct compiler compiler = { input, snapshot, &numbers,	  input->conditions,
				     views, resolved, migrations, .error = error };

	compiler.conditions.backends = snapshot->backends;
	snapshot->config = config_ref(intent->config);
	EACH_MIGRATION(migration, intent)
		g_hash_table_insert(migrations, migration->pool, migration);

	bool done = run_compiler(&compiler);

	if (done && input->depth == COMPILE_LIVE)
		snapshot_add_filters(snapshot, input->previous);
	g_free(compiler.effective_weights);
	g_free(compiler.drained);
	return done ? g_steal_pointer(&snapshot) : nullptr;
}
