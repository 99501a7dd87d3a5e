#include "base/shell.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

/* Values reach the command through its environment, so they stay text. The command reaches the
 * shell that way too, since every user can read a process's arguments. posix_spawn() copies no page
 * tables, which for a large controller would take milliseconds. */
pid_t shell_start(const char *command, const char *const *variables, int output, GError **error)
{
	char *const arguments[] = { "/bin/sh", "-c", "eval \"$RINGLB_COMMAND\"", nullptr };
	g_auto(GStrv) environment =
		g_environ_setenv(g_get_environ(), "RINGLB_COMMAND", command, true);
	posix_spawn_file_actions_t files;
	posix_spawnattr_t attributes;
	sigset_t ignored;
	pid_t pid;

	for (; *variables; variables += 2)
		environment = g_environ_setenv(environment, variables[0], variables[1], true);
	sigemptyset(&ignored);
	sigaddset(&ignored, SIGPIPE);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
	posix_spawnattr_setsigdefault(&attributes, &ignored);
	posix_spawn_file_actions_init(&files);
	posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
	posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);

	int code = posix_spawn(&pid, arguments[0], &files, &attributes, arguments, environment);

	posix_spawn_file_actions_destroy(&files);
	posix_spawnattr_destroy(&attributes);
	errno = code;
	return code ? fail(error, "cannot start %s: %m", arguments[0]) : pid;
}

struct shown show_exit(int status)
{
	return WIFEXITED(status) ? show("failed with status %d", WEXITSTATUS(status))
				 : show("was killed by signal %d", WTERMSIG(status));
}
