#include "base/forked_writer.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_SECONDS = 30 };

struct forked_write {
	pid_t child;
	int file, process;
	struct event *ended;
	forked_write_done *done;
	void *user;
};

static void close_others(const struct forked_writer *writer, int file)
{
	for (unsigned from = 0, kept = 0; kept != UINT_MAX; from = kept + 1) {
		kept = from <= (unsigned)file ? (unsigned)file : UINT_MAX;
		for (size_t i = 0; i < writer->descriptor_count; i++)
			if ((unsigned)writer->descriptors[i] >= from)
				kept = MIN(kept, (unsigned)writer->descriptors[i]);
		if (kept > from)
			close_range(from, kept - 1, 0);
	}
}

static G_NORETURN void be_child(const struct forked_writer *writer, int file)
{
	close_others(writer, file);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(MOST_SECONDS);

	GString *text = g_string_new(nullptr);

	writer->write(text, writer->context);
	_exit(write(file, text->str, text->len) != (ssize_t)text->len);
}

/* Returns whether the child succeeded. */
static bool reap(struct forked_write *child)
{
	int status = -1;

	if (child->child > 0)
		waitpid(child->child, &status, 0);
	if (child->ended)
		event_free(child->ended);
	close_descriptor(&child->process);
	g_free(child);
	return !status;
}

static void on_end(evutil_socket_t process, short what, void *argument)
{
	struct forked_write ended = *(struct forked_write *)argument;
	struct evbuffer_file_segment *text =
		reap(argument)
			? evbuffer_file_segment_new(ended.file, 0, -1, EVBUF_FS_CLOSE_ON_FREE)
			: nullptr;

	ended.done(text, ended.user);
	if (text)
		evbuffer_file_segment_free(text);
	else
		close(ended.file);
}

struct forked_write *forked_write_start(struct event_base *base, const struct forked_writer *writer,
					forked_write_done *done, void *user, GError **error)
{
	struct forked_write *child = g_new(struct forked_write, 1);
	int file = memfd_create("snapshot", MFD_CLOEXEC);

	*child = (struct forked_write){ file < 0 ? -1 : fork(), file, -1, nullptr, done, user };
	if (!child->child)
		be_child(writer, file);
	if (child->child > 0)
		child->process = (int)syscall(SYS_pidfd_open, child->child, 0);
	if (child->process < 0) {
		fail(error, "cannot start a process: %m");
		forked_write_cancel(child);
		return nullptr;
	}
	child->ended = event_new(base, child->process, EV_READ, on_end, child);
	event_add(child->ended, nullptr);
	return child;
}

void forked_write_cancel(struct forked_write *child)
{
	if (child->child > 0)
		kill(child->child, SIGKILL);
	close_descriptor(&child->file);
	reap(child);
}
