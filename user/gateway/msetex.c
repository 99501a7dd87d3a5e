#include "gateway/msetex.h"

bool msetex_as_script(struct client *client, const struct command_spec *spec,
		      struct redis_call *call, handler *next)
{
	struct command_spec plain = *spec;
	uint64_t keys;

	plain.flags &= ~(COMMAND_UNROUTED | COMMAND_SPLITS);
	if (!text_to_number(call_argument(call, 1), &keys) || keys > MAX_SCRIPTED_KEYS ||
	    keys > (call->count - 2) / 2)
		return next(client, &plain, call);

	g_auto(Buffer) wire = { 0 };
	struct request_parser parser = { 0 };
	struct redis_call script;

	put_header(&wire, '*', 2 + keys + call->count);
	put_raw(&wire, MSETEX_SCRIPT);
	put_bulk(&wire, call_argument(call, 1));
	for (uint32_t i = 0; i < keys; i++)
		put_bulk(&wire, call_argument(call, 2 + 2 * i));
	for (uint32_t i = 1; i < call->count; i++)
		put_bulk(&wire, call_argument(call, i));

	bool fits = request_read(&parser, &(struct request_scan){ 0 }, &wire, false, &script) ==
		    SCAN_WHOLE;

	if (fits)
		plain.keys = (struct key_rule){ 2, .counted = true, .first_at = 1, .step = 1 };

	bool taken = next(client, &plain, fits ? &script : call);

	request_parser_clear(&parser);
	return taken;
}
