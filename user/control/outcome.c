#include "control/outcome.h"

#include "base/json.h"

void outcome_add(struct outcome *outcome, enum outcome_list list, const char *format, ...)
{
	if (!outcome->lists[list])
		outcome->lists[list] = g_ptr_array_new_with_free_func(g_free);
	g_ptr_array_add(outcome->lists[list], FORMATTED(format));
}

const char *outcome_line(const struct outcome *outcome, enum outcome_list list, guint index)
{
	const GPtrArray *lines = outcome->lists[list];

	return lines && index < lines->len ? lines->pdata[index] : nullptr;
}

void outcome_clear(struct outcome *outcome)
{
	g_free(outcome->summary);
	for (enum outcome_list list = 0; list < LIST_COUNT; list++)
		g_clear_pointer(&outcome->lists[list], g_ptr_array_unref);
	g_clear_pointer(&outcome->moves, g_array_unref);
}

static void add_moves(json_t *json, const GArray *moves)
{
	json_t *services = json_array();
	double most = 0;

	EACH_ELEMENT(const struct service_move, move, moves) {
		json_append(services, "{ss ss sf sf}", "name", move->service, "pool", move->pool,
			    "moved", move->moved, "minimum", move->minimum);
		most = MAX(most, move->moved);
	}
	json_object_set_new(json, "services", services);
	json_object_set_new(json, "moved", json_real(most));
}

json_t *outcome_to_json(const struct outcome *outcome, bool made)
{
	static const char *const names[LIST_COUNT] = { "changes", "breaks", "notes", "warnings",
						       "migrating" };
	json_t *json = made ? json_pack("{so}", "fingerprint", json_hex(outcome->fingerprint))
			    : json_pack("{s[] s[] sb}", "changes", "breaks", "needs_force",
					outcome->lists[LIST_BREAKS] != nullptr);

	json_object_set_new(json, "changed", json_boolean(outcome->summary));
	if (made && outcome->summary)
		json_object_set_new(json, "summary", json_text(outcome->summary));
	if (outcome->address.text[0])
		json_object_set_new(json, "address", json_string(outcome->address.text));
	for (enum outcome_list list = 0; list < LIST_COUNT; list++)
		for (guint i = 0; outcome_line(outcome, list, i); i++)
			json_add_line(json, names[list], "%s", outcome_line(outcome, list, i));
	if (outcome->moves)
		add_moves(json, outcome->moves);
	return json;
}
