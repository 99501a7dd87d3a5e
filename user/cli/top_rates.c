#include "cli/top_rates.h"

#include "cli/hot.h"
#include "cli/remote.h"

enum { HOT_SLOTS_SHOWN = 5 };

/* A counter that fell has started again from zero. */
static double rate_of(const json_t *now, const json_t *before, const char *key, double seconds)
{
	double count = json_get_number(now, key), earlier = json_get_number(before, key);

	return (count < earlier ? count : count - earlier) / seconds;
}

static double add_rates(json_t *now, const json_t *before, double seconds)
{
	static const char *const keys[][2] = { { "packets", "packet_rate" },
					       { "bytes", "byte_rate" },
					       { "opened", "open_rate" },
					       { "reply_packets", "reply_packet_rate" },
					       { "reply_bytes", "reply_byte_rate" } };

	for (size_t i = 0; before && i < G_N_ELEMENTS(keys); i++)
		if (json_object_get(now, keys[i][0]))
			json_object_set_new_nocheck(
				now, keys[i][1],
				json_real(rate_of(now, before, keys[i][0], seconds)));
	return json_get_number(now, "packet_rate");
}

static GHashTable *index_by(const json_t *list, const char *key)
{
	GHashTable *index = g_hash_table_new(g_str_hash, g_str_equal);

	EACH_JSON(item, list)
		g_hash_table_insert(index, (char *)json_get_text(item, key), item);
	return index;
}

json_t *pool_members(const json_t *pool)
{
	json_t *members = json_array();

	json_array_extend(members, json_object_get(pool, "backends"));
	json_array_extend(members, json_object_get(pool, "leaving"));
	return members;
}

/* Returns the packet rate of all of them. */
static double add_list_rates(const json_t *now, const json_t *before, const char *key,
			     double seconds)
{
	g_autoptr(GHashTable) earlier = index_by(before, key);
	double total = 0;

	EACH_JSON(item, now)
		total += add_rates(item, g_hash_table_lookup(earlier, json_get_text(item, key)),
				   seconds);
	return total;
}

static void add_pool_rates(const json_t *pool, const json_t *before, double seconds)
{
	g_autoptr(json_t) members = pool_members(pool), earlier = pool_members(before);
	double total = add_list_rates(members, earlier, "address", seconds);

	for (size_t i = 0; total > 0 && i < json_array_size(members); i++) {
		json_t *backend = json_array_get(members, i);

		json_object_set_new_nocheck(
			backend, "traffic_share",
			json_real(json_get_number(backend, "packet_rate") / total));
	}
}

static void add_all_rates(json_t *report, const json_t *before, double seconds)
{
	g_autoptr(GHashTable) pools = index_by(json_object_get(before, "pools"), "name");
	json_t *drops = json_object_get(report, "drops"), *drop_rates = json_object();

	add_list_rates(json_object_get(report, "services"), json_object_get(before, "services"),
		       "name", seconds);
	EACH_JSON(item, json_object_get(report, "pools"))
		add_pool_rates(item, g_hash_table_lookup(pools, json_get_text(item, "name")),
			       seconds);
	EACH_KEY(reason, drops)
		json_object_set_new(drop_rates, reason,
				    json_real(rate_of(drops, json_object_get(before, "drops"),
						      reason, seconds)));
	json_object_set_new(report, "drop_rates", drop_rates);
}

static void add_hot_slots(json_t *report)
{
	bool sampled = false;

	EACH_JSON(service, json_object_get(report, "services"))
		sampled |= g_strv_contains((const char *[]){ "slot", "node", nullptr },
					   json_get_text(service, "steer"));

	g_autoptr(Names) names = sampled ? names_open(common.state_dir, nullptr) : nullptr;

	if (names && names->config)
		json_object_set_new(report, "hot",
				    hot_report(names, nullptr, HOT_SLOTS_SHOWN, nullptr));
}

bool take_reading(struct reading *reading, GError **error)
{
	int64_t now = g_get_monotonic_time();
	json_t *report = fetch_status(error);

	if (report && reading->report)
		add_all_rates(report, reading->report,
			      (double)(now - reading->taken_at) / G_USEC_PER_SEC);
	if (report)
		add_hot_slots(report);
	json_decref(reading->report);
	*reading = (struct reading){ report, now };
	return report;
}
