#include "doctor/findings.h"

static const char *const levels[] = { "ok", "warning", "fault" };

static void set_text(json_t *finding, const char *key, char *text)
{
	json_object_set_new(finding, key, json_text(text));
	g_free(text);
}

json_t *find(json_t *findings, enum level level, const char *check, const char *format, ...)
{
	json_t *finding = json_pack("{ss ss sn sn sn sn}", "level", levels[level], "check", check,
				    "message", "fix", "command", "run_on");

	set_text(finding, "message", FORMATTED(format));
	json_array_append_new(findings, finding);
	return finding;
}

void set_fix(json_t *finding, const char *format, ...)
{
	set_text(finding, "fix", FORMATTED(format));
}

void set_command(json_t *finding, const char *host, const char *format, ...)
{
	set_text(finding, "command", FORMATTED(format));
	json_object_set_new(finding, "run_on", json_text(host));
}

/* Only plain words are taken, so that no name in the message can mean something to a shell. */
static char *quoted_command(const char *fix)
{
	g_autoptr(GRegex) pattern = g_regex_new(
		"`((?:ip|ethtool|sysctl|ping|xdp-loader) [\\w .,:/=-]+)`\\)?$", 0, 0, nullptr);
	g_autoptr(GMatchInfo) match = nullptr;

	return g_utf8_validate(fix, -1, nullptr) && g_regex_match(pattern, fix, 0, &match)
		       ? g_match_info_fetch(match, 1)
		       : nullptr;
}

json_t *find_refusal(json_t *findings, enum level level, const char *check, const char *message)
{
	const char *cut = g_strrstr(message, "; ");
	json_t *finding = find(findings, level, check, "%.*s",
			       (int)(cut ? (size_t)(cut - message) : strlen(message)), message);
	g_autofree char *command = cut ? quoted_command(cut) : nullptr;

	if (cut)
		set_fix(finding, "%s", cut + 2);
	if (command)
		set_command(finding, nullptr, "%s", command);
	return finding;
}

size_t count_findings(const json_t *findings, enum level level)
{
	size_t count = 0;

	EACH_JSON(finding, findings)
		count += !strcmp(json_get_text(finding, "level"), levels[level]);
	return count;
}

char *shell_word(const char *text)
{
	return text[strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_./:-")]
		       ? g_shell_quote(text)
		       : g_strdup(text);
}
