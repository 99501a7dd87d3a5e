/* The transport of a `command` check: a process for each probe, which passes by exiting with 0. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/shell.h"
#include "base/sockets.h"
#include "health/probe.h"

enum { KEPT_OUTPUT = 150, PIPE_BYTES = 64 << 10 };

struct running_command {
	pid_t pid; /* 0 once it is reaped */
	struct event *output, *ended;
};

/* The start is kept, and the rest is read only so that the command can go on. */
static void on_output(evutil_socket_t fd, short events, void *user)
{
	struct probe *probe = user;
	struct running_command *own = probe->connection;
	char data[PIPE_BYTES];
	ssize_t size = read(fd, data, sizeof(data));

	if (size > 0)
		g_string_append_len(probe->answer, data,
				    MIN(size, KEPT_OUTPUT - (ssize_t)probe->answer->len));
	if (!size)
		event_del(own->output);
}

/* Until it is reaped its number cannot be reused, so this hits only what it has left running. */
static bool kill_and_reap(struct running_command *own, int *status)
{
	kill(-own->pid, SIGKILL);
	if (!waitpid(own->pid, status, WNOHANG))
		return false;
	own->pid = 0;
	return true;
}

static void on_ended(evutil_socket_t fd, short events, void *user)
{
	struct probe *probe = user;
	struct running_command *own = probe->connection;
	int status = -1;

	if (!kill_and_reap(own, &status))
		return;
	on_output(event_get_fd(own->output), EV_READ, probe);
	if (status) {
		g_autofree char *said =
			printable(g_strdelimit(g_strstrip(probe->answer->str), "\t\r\n", ' '), -1);

		fail(&probe->error, "the command %s%s%s", show_exit(status).text, *said ? ": " : "",
		     said);
	}
	probe->result = status ? PROBE_FAILED : PROBE_PASSED;
	probe->over = true;
	probe->context->updated(probe);
}

static void reap_late(evutil_socket_t process, short events, void *pid)
{
	waitpid(GPOINTER_TO_INT(pid), nullptr, WNOHANG);
	close(process);
}

/* A process can take long to die, so the loop does not wait for it. */
static void command_close(struct probe *probe)
{
	struct running_command *own = probe->connection;

	if (own->pid && !kill_and_reap(own, nullptr)) {
		if (own->ended) {
			event_base_once(probe->context->base, event_get_fd(own->ended), EV_READ,
					reap_late, GINT_TO_POINTER(own->pid), nullptr);
			g_clear_pointer(&own->ended, event_free);
		} else {
			waitpid(own->pid, nullptr, 0);
		}
	}
	g_clear_pointer(&own->output, close_watched);
	g_clear_pointer(&own->ended, close_watched);
}

static pid_t start_command(const struct question *question, int output, GError **error)
{
	struct shown backend = show_endpoint(&question->to),
		     address = show_address(&question->to.address),
		     port = question->to.port ? show("%u", question->to.port) : (struct shown){};
	const char *const variables[] = { "RINGLB_BACKEND", backend.text,	  "RINGLB_ADDRESS",
					  address.text,	    "RINGLB_PORT",	  port.text,
					  "RINGLB_POOL",    question->plan->pool, nullptr };

	return shell_start(question->plan->health.command, variables, output, error);
}

/* Our own lack of descriptors or processes says nothing of the backend, so it sets no error. */
static bool command_open(struct probe *probe, GError **error)
{
	struct running_command *own = probe->connection = g_new0(struct running_command, 1);
	struct event_base *base = probe->context->base;
	g_autoptr(GError) problem = nullptr;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return false;
	fcntl(ends[0], F_SETFL, O_NONBLOCK);
	own->output = watch_socket(base, ends[0], EV_READ, on_output, probe);
	own->pid = own->output ? start_command(&probe->question, ends[1], &problem) : 0;
	close(ends[1]);

	int process = own->pid ? (int)syscall(SYS_pidfd_open, own->pid, 0) : -1;

	probe->heard = true; /* how a command fails does not show that the host is dead */
	if (process >= 0 && (own->ended = watch_socket(base, process, EV_READ, on_ended, probe)))
		return true;
	if (problem && problem->code != EAGAIN && problem->code != ENOMEM)
		g_propagate_error(error, g_steal_pointer(&problem));
	command_close(probe);
	return false;
}

static bool command_send(struct probe *probe, GError **error)
{
	return true;
}

const struct transport command_transport = { command_open, command_send, command_close };
