#include "receive/receiver.h"

#include "base/json.h"
#include "base/log.h"
#include "dataplane/attach.h"
#include "net/loopback.h"
#include "receive/host.h"
#include "receive/program.h"

/* A copy of the request, with the devices that are above its link now, and their loopbacks. */
static json_t *locate(json_t *request, const struct host *host, const struct link *link)
{
	g_autoptr(GPtrArray) above = host_links_above(host, link);
	g_autoptr(GHashTable) seen = g_hash_table_new(nullptr, nullptr);
	json_t *located = json_copy(request), *devices = json_object(), *loopbacks = json_array();

	EACH_POINTER(const struct link, device, above) {
		int vrf = host_vrf(host, device->index);

		json_object_set_new(devices, device->name, json_true());
		if (g_hash_table_add(seen, GINT_TO_POINTER(vrf)))
			json_array_append_new(loopbacks, json_integer(vrf ? vrf : LOOPBACK_INDEX));
	}
	json_object_set_new(located, "devices", devices);
	json_object_set_new(located, "loopbacks", loopbacks);
	return located;
}

static json_t *describe(const struct receive_request *request, const char *first_name)
{
	json_t *vips = json_object(), *sources = json_object();

	EACH_ELEMENT(struct address, vip, request->vips)
		json_object_set_new(vips, show_address(vip).text, json_true());
	EACH_ELEMENT(struct prefix, source, request->sources)
		json_object_set_new(sources, show_prefix(source).text, json_true());
	return json_pack("{so so si si ss}", "vips", vips, "from", sources, "gue_port",
			 request->gue_port, "xdp", request->xdp, "first_name", first_name);
}

/* Removes the programs that the request `old` needed and the recorded one does not. */
static bool retire(receive_record *record, const char *interface, const json_t *old, GError **error)
{
	bool stays = receive_unwraps(json_object_get(record->requests, interface));

	if (!receive_unwraps(old))
		return true;
	if (!stays && !receive_program_detach(interface, error))
		return false;
	EACH_KEY(device, json_object_get(old, "devices"))
		if (!(stays &&
		      json_object_get(receive_recorded(record, interface, "devices"), device)) &&
		    !receive_filter_detach(record, receive_first_name(old, interface), device,
					   error))
			return false;
	return true;
}

/* Programs can outlive their record: it may be lost, or have been saved just before a crash. */
static bool remove_unrecorded(receive_record *record, const char *interface, GError **error)
{
	auto_close int program =
		attach_query(RECEIVE_PROGRAM, (int)if_nametoindex(interface), nullptr);

	if (program < 0)
		return true;
	return receive_program_detach(interface, error) &&
	       receive_filter_detach(record, interface, interface, error);
}

/* Moves an interface from one request to another; either may be nullptr. All that is new is in
 * place before anything old goes. */
static bool move(receive_record *record, const char *interface, const json_t *from, json_t *to,
		 GError **error)
{
	g_auto(host_snapshot) host = { 0 };

	if (!to)
		json_object_del(record->requests, interface);
	else if (json_object_set(record->requests, interface, to) || !host_read(&host, error) ||
		 !receive_host_claim(record, &host, error) ||
		 (receive_unwraps(to) && !receive_program_attach(record, interface, &host, error)))
		return false;
	if (!retire(record, interface, from, error) || !receive_host_revert(record, error))
		return false;
	if (!json_object_size(record->requests))
		json_object_clear(record->qdiscs); /* any that remain have others' filters */
	return receive_record_save(record, error);
}

/* The key of the request for an interface, which may be given by an alternative name, have gone,
 * or have been renamed. With no such request, its name. */
static const char *recorded_name(const receive_record *record, const struct host *host,
				 const char *given)
{
	const struct link *link = host_link_named(host, given);

	if (link)
		return link->name;
	EACH_MEMBER(name, request, record->requests)
		if (!json_object_get(record->requests, given) &&
		    !strcmp(receive_first_name(request, name), given))
			return name;
	return given;
}

static const struct link *find_link(const receive_record *record, const struct host *host,
				    const struct receive_request *request, GError **error)
{
	const struct link *link =
		host_link_named(host, recorded_name(record, host, request->interface));
	const struct link *loopback = host_link(host, LOOPBACK_INDEX);

	if (!link)
		fail(error, "there is no interface \"%s\"; `ip link` lists them",
		     request->interface);
	else if (!link->ethernet)
		fail(error,
		     "%s is not an Ethernet interface; give the one that faces the balancers",
		     link->name);
	else if (link->index == host_vrf(host, link->index))
		fail(error, "%s is a VRF; give the interface in it that faces the balancers",
		     link->name);
	else if (!g_utf8_validate(link->name, -1, nullptr))
		fail(error, "the interface's name is not UTF-8; rename it with `ip link set`");
	else if (!loopback || !loopback->up)
		fail(error, "lo is down, so it cannot hold the VIPs; run `ip link set dev lo up`");
	else if (!request->sources->len ||
		 attach_check(RECEIVE_PROGRAM, link->index, request->xdp, error))
		return link;
	return nullptr;
}

/* The host is read under the record's lock, so that the two agree. */
static bool open_both(receive_record *record, struct host *host, const char *state_dir,
		      GError **error)
{
	return receive_record_open(record, state_dir, error) && host_read(host, error);
}

bool receive_apply(const char *state_dir, const struct receive_request *request, GError **error)
{
	g_auto(receive_record) record = { 0 };
	g_auto(host_snapshot) host = { 0 };
	bool has_folder = receive_record_has_folder(state_dir);

	/* Opening makes the folder, and a refusal should leave none behind. */
	if (!host_read(&host, error) ||
	    (has_folder && !receive_record_open(&record, state_dir, error)))
		return false;
	const struct link *link = find_link(&record, &host, request, error);

	if (!link || (!has_folder && !receive_record_open(&record, state_dir, error)))
		return false;
	json_auto_t *before = json_incref(json_object_get(record.requests, link->name));
	json_auto_t *asked = describe(request, receive_first_name(before, link->name));
	json_auto_t *after = locate(asked, &host, link);

	if (!receive_filters_fit(&record, link->name, after, error))
		return false;
	if (move(&record, link->name, before, after, error))
		return receive_unwraps(after) || remove_unrecorded(&record, link->name, error);
	move(&record, link->name, after, before, nullptr);
	return false;
}

/* The recorded requests for one interface, or with nullptr for all. */
static json_t *select_requests(const receive_record *record, const struct host *host,
			       const char *interface)
{
	if (!interface)
		return json_copy(record->requests);
	const char *name = recorded_name(record, host, interface);
	json_t *chosen = json_object();

	json_object_set(chosen, name, json_object_get(record->requests, name));
	return chosen;
}

static bool lists_all(const GArray *vips, const char *interface, json_t *request, GError **error)
{
	json_auto_t *left = json_copy(json_object_get(request, "vips"));

	EACH_ELEMENT(struct address, vip, vips)
		json_object_del(left, show_address(vip).text);
	if (!vips->len || !json_object_size(left))
		return true;
	return fail(error,
		    "--undo would also release %s on %s; to keep some VIPs, run `ringlb receive` "
		    "again with just those, and to release all, list none",
		    FIRST_KEY(left), interface);
}

bool receive_undo(const char *state_dir, const char *interface, const GArray *vips, GError **error)
{
	g_auto(receive_record) record = { 0 };
	g_auto(host_snapshot) host = { 0 };

	if (!open_both(&record, &host, state_dir, error))
		return false;
	json_auto_t *chosen = select_requests(&record, &host, interface);

	if (interface && !json_object_size(chosen)) {
		const struct link *link = host_link_named(&host, interface);

		if (!link)
			return fail(error, "there is no interface \"%s\"; `ip link` lists them",
				    interface);
		return remove_unrecorded(&record, link->name, error);
	}
	EACH_MEMBER(name, request, chosen)
		if (!lists_all(vips, name, request, error))
			return false;
	EACH_MEMBER(name, request, chosen)
		if (!remove_unrecorded(&record, name, error) ||
		    !move(&record, name, request, nullptr, error))
			return false;
	return true;
}

static json_t *keys_of(json_t *object)
{
	json_t *keys = json_array();

	EACH_KEY(key, object)
		json_array_append_new(keys, json_string(key));
	return keys;
}

/* Judges by the devices that are there now, so a VLAN or a VRF that came later counts. */
static json_t *inspect(const struct host *host, const char *name, json_t *request)
{
	const struct link *link = host_link_named(host, name);
	const struct link *loopback = host_link(host, LOOPBACK_INDEX);
	json_auto_t *wanted = link ? locate(request, host, link) : json_incref(request);
	json_t *report = json_pack("{ss s[] so sO? s[]}", "interface", name, "vips", "from",
				   keys_of(json_object_get(request, "from")), "gue_port",
				   json_object_get(request, "gue_port"), "problems");

	if (!link)
		json_add_line(report, "problems", "the interface is gone");
	if (!loopback || !loopback->up)
		json_add_line(report, "problems", "lo is down");
	receive_host_report(host, wanted, report);
	receive_program_report(name, wanted, report);
	return report;
}

json_t *receive_status(const char *state_dir, const char *interface, GError **error)
{
	g_auto(receive_record) record = { 0 };
	g_auto(host_snapshot) host = { 0 };

	if (!open_both(&record, &host, state_dir, error))
		return nullptr;
	json_auto_t *chosen = select_requests(&record, &host, interface);
	json_t *reports = json_array();

	EACH_MEMBER(name, request, chosen)
		json_array_append_new(reports, inspect(&host, name, request));
	return reports;
}

static bool repair(receive_record *record, const struct host *host, const char *name,
		   json_t *request, GError **error)
{
	const struct link *link = host_link_named(host, name),
			  *loopback = host_link(host, LOOPBACK_INDEX);

	if (!link || !loopback || !loopback->up) /* an event will tell when that changes */
		return true;
	json_auto_t *report = inspect(host, name, request), *wanted = locate(request, host, link);
	const json_t *problems = json_object_get(report, "problems");

	if (!json_array_size(problems))
		return true;
	log_warning("%s: %s, so it is set up again", name,
		    json_string_value(json_array_get(problems, 0)));
	return move(record, link->name, request, wanted, error);
}

bool receive_repair(const char *state_dir, GError **error)
{
	g_auto(receive_record) record = { 0 };
	g_auto(host_snapshot) host = { 0 };
	bool fine = true; /* one failure does not stop the rest */

	if (!open_both(&record, &host, state_dir, error))
		return false;
	json_auto_t *all = json_copy(record.requests);

	EACH_MEMBER(name, request, all)
		fine &= repair(&record, &host, name, request, fine ? error : nullptr);
	return fine;
}
