#include "cli/command.h"
#include "cli/sheet.h"
#include "state/saved.h"

static const char *text_of(const json_t *change, const char *key)
{
	return json_get_text(change, key) ? json_get_text(change, key) : "-";
}

static void print_history(const json_t *history)
{
	/* Only an automatic rollback has a longer cause. */
	static const struct column columns[] = {
		{ "time", true },
		{ "fingerprint", true, .gap = 1 },
		{ "cause", true, .width = sizeof("backend weight") - 1, .gap = 1 },
		{ "change", true, .gap = 1 },
		{ 0 }
	};
	struct grid *grid = grid_new(columns);

	EACH_JSON(change, history) {
		grid_add(grid, TONE_PLAIN,
			 CELLS(text_of(change, "time"), text_of(change, "fingerprint"),
			       text_of(change, "cause"), text_of(change, "summary")));
		EACH_JSON(line, json_object_get(change, "changes"))
			if (json_is_string(line) &&
			    !strstr(text_of(change, "summary"), json_string_value(line)))
				grid_note(grid, "    %s", json_string_value(line));
	}
	grid_print(grid);
}

static bool run(char **arguments, GError **error)
{
	g_autoptr(Intent) intent = saved_load_config(common.state_dir, error);

	if (!intent)
		return false;
	if (common.json)
		print_json(json_pack("{sO}", "history", intent->history));
	else
		print_history(intent->history);
	return true;
}

COMMAND(command) = {
	.name = "history",
	.summary = "List the recent changes, with time, cause and fingerprint",
	.details = "The newest is last. It reads the state folder, and needs no controller.",
	.group = GROUP_WATCH,
	.reports = true,
	.run = run,
};
