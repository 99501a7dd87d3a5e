#include "controller/announcer.h"

#include "base/log.h"
#include "net/announce.h"

bool any_interface_is_up(const struct controller *controller)
{
	for (const struct attached_interface *port = controller->ports;
	     port < controller->ports + INTERFACE_SLOTS; port++) {
		const struct link *link =
			port->ifindex ? network_link(controller->network, port->ifindex) : NULL;

		if (link && link->up && !port->lost)
			return true;
	}
	return false;
}

GArray *vips_of(const struct controller *controller)
{
	bool in_service = !controller->intent->out && any_interface_is_up(controller);
	GArray *vips = g_array_new(false, false, sizeof(struct vip));
	struct vip *last = NULL;

	EACH_LISTENER(listener, controller->snapshot) {
		if (!last || !address_equal(&last->address, &listener->at.address)) {
			g_array_append_vals(vips, &(struct vip){ listener->at.address }, 1);
			last = &g_array_index(vips, struct vip, vips->len - 1);
		}
		last->served |= in_service && !listener->all_down;
	}
	return vips;
}

static bool set_table(uint32_t table, const GArray *addresses, bool is_news)
{
	g_autoptr(GError) error = NULL;
	size_t count = addresses ? addresses->len : 0;

	if (!announce_set(table, count ? (const void *)addresses->data : NULL, count, &error)) {
		log_error("%s", error->message);
		return false;
	}
	if (is_news)
		log_info("routing table %u now announces %zu VIP%s", table, count,
			 count == 1 ? "" : "s");
	return true;
}

void announce(struct controller *controller)
{
	uint32_t table = controller->intent->config->settings->announce_table;

	if (table) {
		g_autoptr(GArray) vips = vips_of(controller);
		g_autoptr(GArray) served = g_array_new(false, false, sizeof(struct address));

		for (guint i = 0; i < vips->len; i++)
			if (g_array_index(vips, struct vip, i).served)
				g_array_append_val(served,
						   g_array_index(vips, struct vip, i).address);

		uint64_t hash = XXH3_64bits_withSeed(served->data,
						     served->len * sizeof(struct address), table);

		/* Even with no news, since somebody may have flushed the table. */
		if (set_table(table, served, hash != controller->announced))
			controller->announced = hash;
	} else {
		controller->announced = 0;
	}
	if (!controller->announced_table || controller->announced_table == table ||
	    set_table(controller->announced_table, NULL, true))
		controller->announced_table = table;
}
