#include "controller/change/guard.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/shell.h"

#define GUARD_SECONDS 30

void guard_free(void *pointer)
{
	struct guard *guard = pointer;

	if (guard->pid) {
		kill(-guard->pid, SIGKILL);
		waitpid(guard->pid, nullptr, 0);
	}
	close(guard->output);
	g_free(guard);
}

struct guard *guard_start(const struct migration *migration, const char *state_dir, GError **error)
{
	struct shown percent = show("%g", migration->fraction * 100);
	const char *const variables[] = { "RINGLB_POOL", migration->pool,    "RINGLB_PERCENT",
					  percent.text,	 "RINGLB_STATE_DIR", state_dir,
					  nullptr };
	struct guard guard = { .output = memfd_create("guard", MFD_CLOEXEC),
			       .started = g_get_monotonic_time() };

	if (guard.output < 0)
		return fail_null(error, "%m");
	guard.pid = shell_start(migration->pace.guard, variables, guard.output, error);
	if (!guard.pid) {
		close(guard.output);
		return nullptr;
	}
	return g_memdup2(&guard, sizeof(guard));
}

static char *guard_failure(const struct guard *guard, const char *how)
{
	char output[200] = "";

	if (pread(guard->output, output, sizeof(output) - 1, 0) > 0)
		g_strdelimit(g_strstrip(output), "\r\n", ' ');
	return g_strdup_printf("the guard %s%s%s", how, output[0] ? ": " : "", output);
}

bool guard_ended(struct guard *guard, char **failure)
{
	enum { MOST_OUTPUT = 1 << 20 };
	int status;

	if (waitpid(guard->pid, &status, WNOHANG) != guard->pid) {
		if (g_get_monotonic_time() - guard->started >
		    GUARD_SECONDS * (int64_t)G_USEC_PER_SEC)
			*failure = guard_failure(
				guard, "ran for more than " G_STRINGIFY(GUARD_SECONDS) " seconds");
		else if (lseek(guard->output, 0, SEEK_CUR) > MOST_OUTPUT)
			*failure = guard_failure(guard, "printed more than a megabyte");
		return *failure;
	}
	guard->pid = 0;
	if (status)
		*failure = guard_failure(guard, show_exit(status).text);
	return true;
}
