#include "controller/change/propose_deny.h"

#include "controller/change/propose_config.h"

enum { MOST_CHECKED = 20 };

/* Why one of the first prefixes that were to be removed is denied all the same, or nullptr. */
static char *still_denied(const struct config *config, const struct control_request *request)
{
	const struct prefix_list *removed = &request->prefixes;

	EACH_SERVICE(service, config) {
		if (request->service && strcmp(request->service, service->name) != 0)
			continue;
		EACH_OF(prefix, removed->items, MIN(removed->count, MOST_CHECKED)) {
			const struct prefix *cover = prefix_list_cover(&service->deny, prefix);

			if (cover)
				return g_strdup_printf(
					"service \"%s\" denies %s as part of %s; remove that, "
					"and add the parts of it that are to stay denied",
					service->name, show_prefix(prefix).text,
					show_prefix(cover).text);
		}
	}
	return nullptr;
}

bool propose_deny(struct proposal *proposal, GError **error)
{
	const struct control_request *request = proposal->request;
	bool add = request->kind == REQUEST_DENY;
	g_autoptr(Config) config =
		config_edit_deny(proposal->next->config, request->service, &request->prefixes,
				 add ? prefix_list_with : prefix_list_without, error);

	if (!config)
		return false;

	g_autofree char *obstacle = add ? nullptr : still_denied(config, request);

	if (config->digest != proposal->next->config->digest) {
		if (obstacle)
			outcome_add(&proposal->outcome, LIST_WARNINGS, "%s", obstacle);
		return propose_config(proposal, config, error);
	}
	if (obstacle)
		return fail(error, "%s", obstacle);
	outcome_add(&proposal->outcome, LIST_NOTES, "That is %s, so nothing was done.",
		    add ? "denied already" : "not in `deny`");
	return true;
}
