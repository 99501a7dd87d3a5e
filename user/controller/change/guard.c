#include "controller/change/guard.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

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

static void enter_own_group(void *unused)
{
	setpgid(0, 0);
	signal(SIGPIPE, SIG_DFL);
}

/* The pool's name reaches the command through its environment, so it stays text. The command
 * reaches the shell that way too, since every user can read a process's arguments. */
struct guard *guard_start(const struct migration *migration, const char *state_dir, GError **error)
{
	const char *const command[] = { "/bin/sh", "-c", "eval \"$RINGLB_GUARD\"", nullptr };
	g_autofree char *percent = g_strdup_printf("%g", migration->fraction * 100);
	g_auto(GStrv) environment =
		g_environ_setenv(g_get_environ(), "RINGLB_POOL", migration->pool, true);
	struct guard guard = { .output = memfd_create("guard", MFD_CLOEXEC),
			       .started = g_get_monotonic_time() };

	environment = g_environ_setenv(environment, "RINGLB_GUARD", migration->pace.guard, true);
	environment = g_environ_setenv(environment, "RINGLB_PERCENT", percent, true);
	environment = g_environ_setenv(environment, "RINGLB_STATE_DIR", state_dir, true);
	if (guard.output < 0)
		return fail_null(error, "%m");
	if (!g_spawn_async_with_pipes_and_fds(nullptr, command, (const char **)environment,
					      G_SPAWN_DO_NOT_REAP_CHILD, enter_own_group, nullptr,
					      -1, guard.output, guard.output, nullptr, nullptr, 0,
					      &guard.pid, nullptr, nullptr, nullptr, error)) {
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
	if (status) {
		g_autofree char *how =
			WIFEXITED(status)
				? g_strdup_printf("failed with status %d", WEXITSTATUS(status))
				: g_strdup_printf("was killed by signal %d", WTERMSIG(status));

		*failure = guard_failure(guard, how);
	}
	return true;
}
