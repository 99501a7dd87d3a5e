#include "receive/host.h"

#include "base/json.h"
#include "base/log.h"
#include "net/loopback.h"
#include "net/sysctl.h"

#define ARP_IGNORE "net/ipv4/conf/all/arp_ignore"
#define ARP_ANNOUNCE "net/ipv4/conf/all/arp_announce"

enum { IGNORE_OTHER_LINKS = 1, IGNORE_OTHER_SUBNETS = 2, IGNORE_HOST_SCOPE = 3, IGNORE_ALL = 8 };
enum { ANNOUNCE_OWN_ADDRESS = 2 };
enum { FILTER_STRICT = 1, FILTER_LOOSE = 2 };

/* -1 if there is no such setting, as when its device has gone. */
static int read_number(const char *setting)
{
	g_autofree char *text = sysctl_read(setting, nullptr);
	uint64_t number;

	return text && parse_number(text, 0, G_MAXINT, &number, nullptr) ? (int)number : -1;
}

static int noted(const json_t *change, const char *key)
{
	return (int)json_get_number(change, key);
}

static bool change_setting(receive_record *record, const char *setting, int value, GError **error)
{
	const json_t *earlier = json_object_get(record->settings, setting);
	int was = read_number(setting);

	if (earlier && was == noted(earlier, "set"))
		was = noted(earlier, "was");
	json_object_set_new(record->settings, setting,
			    json_pack("{si si}", "was", was, "set", value));
	return receive_record_save(record, error) &&
	       sysctl_write(setting, show("%d", value).text, error);
}

/* The union of one list over the requests; with `ipv4`, over those that have an IPv4 VIP. */
static json_t *gather(json_t *requests, const char *list, bool ipv4)
{
	json_t *all = json_object();

	EACH_MEMBER(interface, request, requests) {
		bool wanted = !ipv4;

		EACH_KEY(vip, json_object_get(request, "vips"))
			wanted |= !strchr(vip, ':');
		if (wanted)
			json_object_update(all, json_object_get(request, list));
	}
	return all;
}

/*
 * IGNORE_HOST_SCOPE hides our VIPs and leaves the host's other addresses as they are. It will not
 * do for a VIP that was there already with a wider scope. And the kernel takes the higher of a
 * link's value and the global one, so it would also override a link that is set to hide more.
 */
static bool must_ignore_other_links(const struct host *host, const json_t *vips)
{
	EACH_ADDRESS(own, host)
		if (!address_is_ipv6(&own->address) &&
		    json_object_get(vips, show_address(&own->address).text))
			return true;
	EACH_LINK(link, host) {
		g_autofree char *setting =
			g_strdup_printf("net/ipv4/conf/%s/arp_ignore", link->name);
		int value = read_number(setting);

		if (value == IGNORE_OTHER_LINKS || value == IGNORE_OTHER_SUBNETS)
			return true;
	}
	return false;
}

static void want(json_t *settings, const char *setting, int value)
{
	if (read_number(setting) != value)
		json_object_set_new(settings, setting, json_integer(value));
}

/* Each setting that will not do for the requests as it is, with the value that would. */
static json_t *wrong_settings(json_t *requests, const struct host *host)
{
	json_auto_t *vips = gather(requests, "vips", false);
	json_auto_t *devices = gather(requests, "devices", true);
	json_t *settings = json_object();
	int ignore = read_number(ARP_IGNORE);

	if (!json_object_size(devices))
		return settings;
	if (ignore != IGNORE_OTHER_LINKS && ignore != IGNORE_OTHER_SUBNETS && ignore != IGNORE_ALL)
		want(settings, ARP_IGNORE,
		     must_ignore_other_links(host, vips) ? IGNORE_OTHER_LINKS : IGNORE_HOST_SCOPE);
	want(settings, ARP_ANNOUNCE, ANNOUNCE_OWN_ADDRESS);
	/* A client's packets come from the balancer's side, whichever way the replies go. */
	EACH_KEY(device, devices) {
		g_autofree char *setting = g_strdup_printf(RP_FILTER_OF, device);
		int own = read_number(setting), global = read_number("net/ipv4/conf/all/rp_filter");

		if (own >= 0 && MAX(own, global) == FILTER_STRICT)
			want(settings, setting, FILTER_LOOSE);
	}
	return settings;
}

/* An address on a link, as the record names it. */
static struct shown place_of(const char *vip, int link)
{
	return link == LOOPBACK_INDEX ? show("%s", vip) : show("%s%%%d", vip, link);
}

static bool parse_place(const char *place, struct address *vip, int *link, GError **error)
{
	g_auto(GStrv) parts = g_strsplit(place, "%", 2);
	uint64_t index = LOOPBACK_INDEX;
	bool valid = address_parse(parts[0] ? parts[0] : "", vip, error) &&
		     (!parts[1] || parse_number(parts[1], 1, G_MAXINT, &index, error));

	*link = (int)index;
	return valid;
}

/* Where a request's VIPs belong. One that lists no loopbacks has them on lo. */
static void add_places(json_t *places, json_t *request)
{
	const json_t *loopbacks = json_object_get(request, "loopbacks");

	for (size_t i = 0; i < MAX(json_array_size(loopbacks), 1); i++) {
		int link = loopbacks ? (int)json_integer_value(json_array_get(loopbacks, i))
				     : LOOPBACK_INDEX;

		EACH_KEY(vip, json_object_get(request, "vips"))
			json_object_set_new(places, place_of(vip, link).text, json_true());
	}
}

static json_t *places_of(json_t *requests)
{
	json_t *places = json_object();

	EACH_MEMBER(interface, request, requests)
		add_places(places, request);
	return places;
}

static json_t *empty_places(json_t *requests, const struct host *host)
{
	json_t *places = places_of(requests);

	EACH_ELEMENT(const struct host_address, own, host->addresses)
		json_object_del(places, place_of(show_address(&own->address).text, own->link).text);
	return places;
}

static void warn_of_answering(json_t *requests, const struct host *host)
{
	json_auto_t *vips = gather(requests, "vips", false);

	EACH_ELEMENT(const struct host_address, own, host->addresses) {
		struct shown text = show_address(&own->address);
		const struct link *link = host_link(host, own->link);

		if (link && own->link != LOOPBACK_INDEX && own->link != host_vrf(host, own->link) &&
		    json_object_get(vips, text.text))
			log_warning("%s is also an address of %s, where this host answers for it; "
				    "unless it is the balancer, remove it with `ip address del`",
				    text.text, link->name);
	}
}

bool receive_host_claim(receive_record *record, const struct host *host, GError **error)
{
	json_auto_t *settings = wrong_settings(record->requests, host);
	json_auto_t *places = empty_places(record->requests, host);
	struct address vip;
	int link;

	EACH_MEMBER(key, value, settings)
		if (!change_setting(record, key, (int)json_integer_value(value), error))
			return false;
	warn_of_answering(record->requests, host);
	json_object_update(record->addresses, places);
	if (!receive_record_save(record, error))
		return false;
	EACH_KEY(key, places)
		if (!parse_place(key, &vip, &link, error) || !loopback_hold(link, &vip, error))
			return false;
	return true;
}

void receive_host_report(const struct host *host, json_t *request, json_t *report)
{
	json_auto_t *requests = json_pack("{sO}", "", request);
	json_auto_t *settings = wrong_settings(requests, host);
	json_auto_t *places = empty_places(requests, host);
	json_auto_t *held = json_copy(json_object_get(request, "vips"));
	struct address vip;
	int index;

	EACH_KEY(key, places) {
		if (!parse_place(key, &vip, &index, nullptr))
			continue;
		const struct link *link = host_link(host, index);

		json_object_del(held, show_address(&vip).text);
		json_add_line(report, "problems", "%s is missing from %s", show_address(&vip).text,
			      link ? link->name : "a VRF that is gone");
	}
	EACH_KEY(key, held)
		json_add_line(report, "vips", "%s", key);
	EACH_MEMBER(key, value, settings)
		json_add_line(report, "problems", "/proc/sys/%s is %d, and should be %d", key,
			      read_number(key), (int)json_integer_value(value));
}

static bool release_vips(receive_record *record, GError **error)
{
	json_auto_t *wanted = places_of(record->requests);
	struct address vip;
	const char *place;
	json_t *unused;
	void *next;
	int link;

	json_object_foreach_safe(record->addresses, next, place, unused) {
		if (json_object_get(wanted, place))
			continue;
		if (!parse_place(place, &vip, &link, error) || !loopback_release(link, &vip, error))
			return false;
		json_object_del(record->addresses, place);
	}
	return true;
}

static bool is_needed(const char *setting, json_t *devices)
{
	g_autofree char *folder = g_path_get_dirname(setting);
	g_autofree char *device = g_path_get_basename(folder);

	return strcmp(device, "all") ? json_object_get(devices, device) != nullptr
				     : json_object_size(devices) > 0;
}

/* A setting that somebody else has changed since we set it is left alone. */
static bool restore_settings(receive_record *record, GError **error)
{
	json_auto_t *devices = gather(record->requests, "devices", true);
	const char *setting;
	json_t *change;
	void *next;

	json_object_foreach_safe(record->settings, next, setting, change) {
		if (is_needed(setting, devices))
			continue;
		if (read_number(setting) == noted(change, "set") &&
		    !sysctl_write(setting, show("%d", noted(change, "was")).text, error))
			return false;
		json_object_del(record->settings, setting);
	}
	return true;
}

bool receive_host_revert(receive_record *record, GError **error)
{
	/* In this order, so that ARP never answers for a VIP. */
	return release_vips(record, error) && restore_settings(record, error);
}
