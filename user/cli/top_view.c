#include "cli/top_view.h"

#include <math.h>

#include "cli/chart.h"
#include "cli/top_rates.h"
#include "dataplane/counters.h"

enum { BAR_CELLS = 13 };

static struct shown show_rate(double rate)
{
	static const char *const units[] = { "", "k", "M", "G", "T" };
	size_t unit = 0;

	for (; rate >= 999.5 && unit < G_N_ELEMENTS(units) - 1; unit++)
		rate /= 1000;
	return show("%.*f%s", rate > 0 && rate < 99.95, rate, units[unit]);
}

/* These are "-" or empty for a member that is missing, as rates are at first. */
static struct shown rate_cell(const json_t *object, const char *key, double factor)
{
	return json_object_get(object, key) ? show_rate(factor * json_get_number(object, key))
					    : (struct shown){ "-" };
}

static struct shown share_cell(const json_t *object, const char *key)
{
	double percent = 100 * json_get_number(object, key);

	if (!json_object_get(object, key))
		return (struct shown){ "" };
	return show("%.*f%%", percent > 0 && percent < 0.1 ? 4 : 1, percent);
}

static struct shown count_cell(const json_t *object, const char *key)
{
	return show_count((uint64_t)json_get_number(object, key), nullptr);
}

static struct shown show_bar(double fraction, double mark)
{
	long filled = lround(fraction * BAR_CELLS);
	long tick = mark > 0 ? MIN(lround(mark * BAR_CELLS), BAR_CELLS) : -1;
	struct shown shown = { "" };
	char *end = shown.text;

	for (long cell = 0; cell <= BAR_CELLS; cell++)
		end = g_stpcpy(end, cell == tick ? "|" : cell < MIN(filled, BAR_CELLS) ? "█" : " ");
	return shown;
}

static void view_header(struct sheet *sheet, const json_t *report)
{
	const json_t *flows = json_object_get(report, "flows");
	double packets = 0, bytes = 0, drops = 0;

	EACH_JSON(item, json_object_get(report, "services")) {
		packets += json_get_number(item, "packet_rate") +
			   json_get_number(item, "reply_packet_rate");
		bytes += json_get_number(item, "byte_rate") +
			 json_get_number(item, "reply_byte_rate");
	}
	EACH_MEMBER(reason, item, json_object_get(report, "drop_rates"))
		drops += json_number_value(item);
	if (!json_get_flag(report, "forwarding"))
		sheet_say(sheet, TONE_BAD, "Not forwarding");
	else if (json_object_get(report, "drop_rates"))
		sheet_say(sheet, TONE_TITLE, "Forwarding %s pkt/s, %s bit/s; dropping %s pkt/s",
			  show_rate(packets).text, show_rate(8 * bytes).text,
			  show_rate(drops).text);
	else
		sheet_say(sheet, TONE_TITLE, "Forwarding");
	sheet_say(sheet, TONE_PLAIN, "Flows: %s tracked, %s under NAT. Fingerprint %s.",
		  count_cell(json_object_get(flows, "tracked"), "entries").text,
		  count_cell(json_object_get(flows, "nat"), "entries").text,
		  json_get_text(report, "fingerprint"));
	if (json_get_flag(report, "out"))
		sheet_say(sheet, TONE_BUSY, "Out of the fleet; `ringlb in` puts it back.");
	EACH_JSON(item, json_object_get(report, "problems"))
		sheet_say(sheet, TONE_BAD, "WARNING: %s", json_string_value(item));
}

static void begin_section(struct sheet *sheet)
{
	sheet_say(sheet, TONE_PLAIN, "%s", "");
}

static void view_services(struct sheet *sheet, const json_t *services)
{
	static const struct column columns[] = {
		{ "service", true },	     { "pool", true, 5 },
		{ "mode", true, 6 },	     { "pkt/s" },
		{ "bit/s", false, 1 },	     { "reply pkt/s", false, 4 },
		{ "reply bit/s", false, 3 }, { "moving", false, 2 },
		{ "listen", true, 7 },	     { 0 }
	};
	struct grid *grid = grid_new(columns);

	EACH_JSON(service, services) {
		const json_t *listen = json_object_get(service, "listen");
		bool nat = !strcmp(json_get_text(service, "forward"), "nat");
		struct shown mode = show("%s/%s", json_get_text(service, "forward"),
					 json_get_text(service, "steer"));
		struct shown where = show("%s%s", json_string_value(json_array_get(listen, 0)),
					  json_array_size(listen) > 1 ? ", …" : "");

		grid_add(grid, json_get_flag(service, "all_down") ? TONE_BAD : TONE_PLAIN,
			 CELLS(json_get_text(service, "name"), json_get_text(service, "pool"),
			       mode.text, rate_cell(service, "packet_rate", 1).text,
			       rate_cell(service, "byte_rate", 8).text,
			       nat ? rate_cell(service, "reply_packet_rate", 1).text : nullptr,
			       nat ? rate_cell(service, "reply_byte_rate", 8).text : nullptr,
			       json_get_number(service, "moving") > 0
				       ? share_cell(service, "moving").text
				       : nullptr,
			       where.text));
	}
	begin_section(sheet);
	sheet_add_grid(sheet, grid);
}

static void view_drops(struct sheet *sheet, const json_t *report)
{
	static const struct column columns[] = { { "dropped as", true },
						 { "pkt/s" },
						 { "total", false, 1 },
						 { "because", true, 2 },
						 { 0 } };
	const json_t *totals = json_object_get(report, "drops"),
		     *rates = json_object_get(report, "drop_rates");
	struct grid *grid = grid_new(columns);
	bool any = false;

	for (enum drop_reason reason = DROP_NONE + 1; reason < DROP_COUNT; reason++) {
		const char *name = drop_names[reason].name;

		if (json_get_number(totals, name) == 0)
			continue;
		grid_add(grid, json_get_number(rates, name) > 0 ? TONE_BAD : TONE_PLAIN,
			 CELLS(name, rate_cell(rates, name, 1).text, count_cell(totals, name).text,
			       drop_names[reason].meaning));
		any = true;
	}
	if (any)
		begin_section(sheet);
	sheet_add_grid(sheet, grid);
}

static void view_hot_slots(struct sheet *sheet, const json_t *pool)
{
	static const struct column columns[] = {
		{ "slot", true }, { "node", true, 2 }, { "share" }, { "sample", true, 1 }, { 0 }
	};

	if (json_get_number(pool, "requests") == 0)
		return;

	struct grid *grid = grid_new(columns);

	EACH_JSON(slot, json_object_get(pool, "slots")) {
		const char *tag = json_get_text(slot, "tag");
		g_autofree char *braced = tag ? g_strdup_printf("{%s}", tag) : nullptr;

		grid_add(grid, TONE_PLAIN,
			 CELLS(show("%.0f", json_get_number(slot, "slot")).text,
			       json_get_text(slot, "node"), share_cell(slot, "share").text,
			       tag ? braced : json_get_text(slot, "key")));
	}
	begin_section(sheet);
	sheet_say(sheet, TONE_TITLE, "Hot slots of pool %s", json_get_text(pool, "name"));
	sheet_add_grid(sheet, grid);
}

static bool is_down(const json_t *backend)
{
	return !strcmp(json_get_text(backend, "health"), "down");
}

/* Of the states that apply, the one that most affects its share of traffic. */
static const char *state_of(const json_t *backend, bool leaving)
{
	if (is_down(backend))
		return "down";
	if (leaving)
		return "leaving";
	if (json_get_flag(backend, "drained"))
		return "drained";
	if (json_get_flag(backend, "backup") && !strcmp(json_get_text(backend, "health"), "up"))
		return "backup";
	return json_get_flag(backend, "warming") ? "warming" : json_get_text(backend, "health");
}

struct backend_row {
	const json_t *json;
	const char *state;
	bool down;
	double traffic, due; /* shares */
};

static int more_urgent(const void *first, const void *second)
{
	const struct backend_row *a = first, *b = second;

	if (a->down != b->down)
		return b->down - a->down;
	return (a->traffic < b->traffic) - (a->traffic > b->traffic);
}

static GArray *members_of(const json_t *pool)
{
	g_autoptr(json_t) list = pool_members(pool);
	size_t listed = json_array_size(json_object_get(pool, "backends")), i;
	GArray *members = g_array_new(false, false, sizeof(struct backend_row));
	json_t *json;

	json_array_foreach(list, i, json) {
		const char *due = json_object_get(json, "weight_share") ? "weight_share" : "share";
		struct backend_row member = { json, state_of(json, i >= listed), is_down(json),
					      json_get_number(json, "traffic_share"),
					      json_get_number(json, due) };

		g_array_append_val(members, member);
	}
	return members;
}

/* `full` is the share that fills a bar. */
static void add_member(struct grid *grid, const struct backend_row *member, double full)
{
	const json_t *json = member->json;
	const char *name = json_get_text(json, json_object_get(json, "role") ? "role" : "name");
	bool usual = g_strv_contains((const char *[]){ "up", "unchecked", nullptr }, member->state);

	grid_add(grid,
		 member->down ? TONE_BAD
		 : usual      ? TONE_PLAIN
			      : TONE_BUSY,
		 CELLS(json_get_text(json, "address"), name, member->state,
		       share_cell(json, "weight_share").text, share_cell(json, "share").text,
		       json_object_get(json, "traffic_share")
			       ? share_cell(json, "traffic_share").text
			       : "-",
		       rate_cell(json, "packet_rate", 1).text, rate_cell(json, "byte_rate", 8).text,
		       count_cell(json, "flows").text, rate_cell(json, "open_rate", 1).text,
		       show_bar(member->traffic / full, member->due / full).text,
		       member->down ? json_get_text(json, "error") : nullptr));
}

static void view_migration(struct sheet *sheet, const json_t *pool)
{
	const json_t *migration = json_object_get(pool, "migration");
	double percent = json_get_number(migration, "percent");

	if (json_object_get(migration, "over"))
		sheet_say(sheet, TONE_BUSY, "Migrating: at %.3g%%, %s to go%s", percent,
			  show_seconds(migration, "remaining").text,
			  json_get_flag(migration, "paused") ? ", paused" : "");
	else if (json_is_object(migration))
		sheet_say(sheet, TONE_BUSY, "Migrating: at %.3g%%", percent);
	if (json_get_text(pool, "rolled_back_because"))
		sheet_say(sheet, TONE_BAD, "Rolled back, because %s",
			  json_get_text(pool, "rolled_back_because"));
}

static void view_pool(struct sheet *sheet, const json_t *pool, bool sorted)
{
	static const struct column columns[] = { { "backend", true },
						 { "name", true, 9 },
						 { "state", true },
						 { "weight", false, 2 },
						 { "ring", false, 3 },
						 { "traffic", false, 1 },
						 { "pkt/s" },
						 { "bit/s", false, 4 },
						 { "flows", false, 7 },
						 { "new/s", false, 5 },
						 { "against weight", true, 6 },
						 { "error", true, 8 },
						 { 0 } };
	g_autoptr(GArray) members = members_of(pool);
	const struct backend_row *all = (void *)members->data;
	struct grid *grid = grid_new(columns);
	double full = DBL_MIN;
	uint32_t down = 0;

	if (sorted)
		g_array_sort(members, more_urgent);
	for (guint i = 0; i < members->len; i++) {
		full = MAX(full, MAX(all[i].traffic, all[i].due));
		down += all[i].down;
	}
	for (guint i = 0; i < members->len; i++)
		add_member(grid, &all[i], full);
	begin_section(sheet);
	sheet_say(sheet, TONE_TITLE, "Pool %s: %s, %s down", json_get_text(pool, "name"),
		  show_count(members->len, "backend").text,
		  down ? show_count(down, nullptr).text : "none");
	view_migration(sheet, pool);
	sheet_add_grid(sheet, grid);
}

void view_report(struct sheet *sheet, const json_t *report, bool sorted)
{
	view_header(sheet, report);
	view_services(sheet, json_object_get(report, "services"));
	view_drops(sheet, report);
	EACH_JSON(pool, json_object_get(report, "hot"))
		view_hot_slots(sheet, pool);
	EACH_JSON(pool, json_object_get(report, "pools"))
		view_pool(sheet, pool, sorted);
}
