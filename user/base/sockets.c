#include "base/sockets.h"

#include <sys/resource.h>
#include <unistd.h>

int open_socket(int family, int type, int protocol)
{
	return socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
}

bool set_option(int fd, int level, int option, int value)
{
	return !setsockopt(fd, level, option, &value, sizeof(value));
}

struct event *watch_socket(struct event_base *base, int fd, short events,
			   event_callback_fn callback, void *user)
{
	struct event *event = event_new(base, fd, (short)(events | EV_PERSIST), callback, user);

	if (event && !event_add(event, nullptr))
		return event;
	if (event)
		event_free(event);
	close(fd);
	return nullptr;
}

void close_watched(struct event *event)
{
	int fd = event_get_fd(event);

	event_free(event);
	close(fd);
}

uint32_t raise_file_limit(void)
{
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	getrlimit(RLIMIT_NOFILE, &files);
	return files.rlim_cur < INT32_MAX ? files.rlim_cur : INT32_MAX;
}
