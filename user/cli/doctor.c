#include "doctor/doctor.h"

#include "cli/command.h"

static void print_finding(const json_t *finding)
{
	const char *level = json_get_text(finding, "level"), *fix = json_get_text(finding, "fix");
	const char *command = json_get_text(finding, "command");
	const char *host = json_get_text(finding, "run_on");
	g_auto(GStrv) lines = g_strsplit(json_get_text(finding, "message"), "\n", 0);

	say("%-8s %-13s %s", strcmp(level, "fault") ? level : "FAULT",
	    json_get_text(finding, "check"), lines[0] ? lines[0] : "");
	for (char **line = lines; *line && *++line;)
		say("%22s %s", "", *line);
	if (fix)
		say("%22s %s", "fix:", fix);
	if (command && host)
		say("%22s on %s:", "", host);
	if (command)
		say("%22s %s", "$", command);
}

static bool run(char **arguments, GError **error)
{
	g_autoptr(json_t) findings = doctor_examine(common.state_dir, arguments[0]);
	int faults = (int)count_findings(findings, LEVEL_FAULT);
	int warnings = (int)count_findings(findings, LEVEL_WARNING);

	if (common.json) {
		print_json(json_pack("{si si sO}", "faults", faults, "warnings", warnings,
				     "findings", findings));
	} else {
		EACH_JSON(finding, findings)
			print_finding(finding);
		say("%d fault%s, %d warning%s.", faults, faults == 1 ? "" : "s", warnings,
		    warnings == 1 ? "" : "s");
	}
	return !faults;
}

COMMAND(command) = {
	.name = "doctor",
	.arguments = "[CONFIG]",
	.summary = "Find what would lose packets on this host, and how to fix it",
	.details =
		"It checks the kernel, the interfaces and the routes, and probes each backend\n"
		"along the forwarding path. It changes nothing and needs no controller. Without\n"
		"CONFIG it takes the saved one. A fault makes it exit 1; a warning does not.",
	.group = GROUP_WATCH,
	.reports = true,
	.run = run,
};
