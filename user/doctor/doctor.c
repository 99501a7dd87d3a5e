#include "doctor/doctor.h"

#include "controller/change/preflight.h"
#include "dataplane/dispatcher.h"
#include "dataplane/programs.h"
#include "doctor/checks.h"
#include "doctor/dry_run.h"
#include "state/saved.h"

/* The saved intent, for its drains, with the file's config in place of its own. */
static struct intent *load_intent(const char *state_dir, const char *config_path, GError **error)
{
	g_autoptr(Config) config = config_path ? config_load(config_path, error) : nullptr;
	g_autoptr(Intent) intent = config_path && !config ? nullptr : saved_load(state_dir, error);

	if (!intent)
		return nullptr;
	if (config) {
		g_array_set_size(intent->migrations, 0);
		intent_advance(intent, config);
	}
	if (intent->config)
		return g_steal_pointer(&intent);
	return fail_null(error, "%s has no saved config; name a file, as in `ringlb doctor CONFIG`",
			 state_dir);
}

static void check_preflight(json_t *findings, const struct dry_run *run)
{
	g_autoptr(GError) error = nullptr;

	if (!preflight(run->network, run->nothing, run->intent->config, &error))
		find_refusal(findings, LEVEL_FAULT, "config", error->message);
}

static void check_program(json_t *findings, const struct dry_run *run)
{
	g_autoptr(GError) error = nullptr;

	if (balancer_verify(run->dataplane, &error))
		find(findings, LEVEL_OK, "kernel", "it accepts the XDP program, %s",
		     dispatcher_is_usable() ? "under libxdp's dispatcher"
					    : "which will run alone: with this kernel and libxdp, "
					      "no other can share its interface");
	else
		set_fix(find(findings, LEVEL_FAULT, "kernel", "%s", error->message),
			"use a newer kernel");
}

static void check_dry_run(json_t *findings, const char *state_dir, struct intent *intent)
{
	g_autoptr(GError) error = nullptr;
	g_autoptr(DryRun) run = dry_run_new(state_dir, intent, &error);

	if (!run) {
		find_refusal(findings, LEVEL_FAULT, "kernel", error->message);
		return;
	}
	if (!run->dataplane->blank) {
		check_program(findings, run);
		check_interfaces(findings, run);
		check_resets(findings, run);
		check_bypass(findings, run->intent->config);
	}
	check_files(findings, run->intent->config);
	check_preflight(findings, run);
	if (!discover_now(run->intent, &error))
		find_refusal(findings, LEVEL_FAULT, "config", error->message);
	g_clear_error(&error);
	if (!dry_run_probe(run, &error)) {
		find_refusal(findings, LEVEL_FAULT, "config", error->message);
		return;
	}
	check_paths(findings, run);
	check_backends(findings, run);
}

json_t *doctor_examine(const char *state_dir, const char *config_path)
{
	json_t *findings = json_array();
	g_autoptr(GError) error = nullptr;
	g_autoptr(Intent) intent = load_intent(state_dir, config_path, &error);

	if ((!intent || config_needs_xdp(intent->config)) && !check_system(findings))
		return findings;
	if (intent)
		check_dry_run(findings, state_dir, g_steal_pointer(&intent));
	else
		find_refusal(findings, LEVEL_FAULT, "config", error->message);
	return findings;
}
