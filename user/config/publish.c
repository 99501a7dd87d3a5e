#include "config/publish.h"

#include "config/schema.h"

/* The first key that is set, and would do nothing without a listener. */
static const char *key_for_packets(const struct service *service)
{
	static const char *const for_rings[] = { "name",    "publish", "protocol", "pool",
						 "require", "forward", nullptr };
	g_autoptr(GString) scratch = g_string_new(nullptr);

	if (service->forward != FORWARD_NAT)
		return "forward";
	for (const struct key *key = service_shape.keys; key->name; key++)
		if (!g_strv_contains(for_rings, key->name) &&
		    key->type->print(scratch, key, service))
			return key->name;
	return nullptr;
}

bool check_publish(const struct service *service, const char **key, GError **error)
{
	if (!service->publish)
		return service->listener_count ||
		       fail(error, "a service needs `listen` or `publish`; add one, as in `listen: "
				   "203.0.113.1:80`");
	if (!service->listener_count && (*key = key_for_packets(service)))
		return fail(error,
			    "`%s` acts on packets, and the service only publishes its ring; remove "
			    "it, or add `listen`",
			    *key);
	*key = "publish";
	if (g_str_has_suffix(service->publish, "/"))
		return fail(error, "%s is a folder; add the file's name", service->publish);
	return steer_modes[service->steer].layout == LAYOUT_POINTS ||
	       fail(error,
		    "`steer: %s` has no ring to publish; publish the pool from a service of its "
		    "own",
		    steer_names[service->steer]);
}
