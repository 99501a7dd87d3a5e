#include <errno.h>

#include "cli/remote.h"
#include "controller/detach.h"
#include "dataplane/instance.h"
#include "state/saved.h"

static bool only_publishes(void)
{
	g_autoptr(Intent) intent = saved_load(common.state_dir, nullptr);

	return intent && intent->config && !config_needs_xdp(intent->config);
}

static json_t *detach_alone(GError **error)
{
	struct dataplane *dataplane;
	g_autoptr(GError) unreadable = nullptr;
	bool has_folder = g_file_test(common.state_dir, G_FILE_TEST_IS_DIR);

	/* Maps of another layout cannot be read, but their program can still be detached. */
	if (!dataplane_find(instance_of(common.state_dir), false, &dataplane, &unreadable) &&
	    unreadable->code == EPERM && !only_publishes()) {
		g_propagate_error(error, g_steal_pointer(&unreadable));
		return nullptr;
	}
	dataplane_close(dataplane);

	auto_close int lock = has_folder ? saved_lock(common.state_dir, nullptr) : -1;

	if (has_folder && lock < 0)
		return fail_null(error, "a controller is starting in %s; try again in a moment",
				 common.state_dir);
	return detach_instance(common.state_dir, nullptr, error);
}

static void print_detached(const json_t *result)
{
	say_each(json_object_get(result, "interfaces"), "Detached from ");
	say_each(json_object_get(result, "files"), "Deleted ");
	if (!json_array_size(json_object_get(result, "interfaces")) &&
	    !json_object_get(result, "files"))
		say("Nothing was attached in this network namespace.");
}

static bool run(char **arguments, GError **error)
{
	g_autoptr(json_t) result = ask_controller(json_pack("{ss}", "command", "detach"), error);

	if (!result && (*error)->code == FAILURE_NO_CONTROLLER) {
		g_clear_error(error);
		result = detach_alone(error);
	}
	return print_result(result, print_detached);
}

COMMAND(command) = {
	.name = "detach",
	.summary = "Stop forwarding, and remove what `run` set up",
	.details = "It ends the controller if there is one. The next `run` starts from its file; "
		   "drains and the\n"
		   "history stay in the state folder.",
	.group = GROUP_RUN,
	.reports = true,
	.run = run,
};
