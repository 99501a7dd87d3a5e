#include "base/listener.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sockets.h"

enum { BACKLOG = 65535, PAUSE_MICROSECONDS = 10000, WARN_EVERY = 10 * G_USEC_PER_SEC };

/* Out of descriptors, the listener stays readable, and the loop would spin. */
static void on_accept_error(struct evconnlistener *listener, void *context)
{
	static int64_t warned_at;

	if (!warned_at || g_get_monotonic_time() - warned_at > WARN_EVERY) {
		log_warning("cannot accept a connection: %m");
		warned_at = g_get_monotonic_time();
	}
	g_usleep(PAUSE_MICROSECONDS);
}

struct evconnlistener *listen_on(struct event_base *base, const struct endpoint *at,
				 evconnlistener_cb accepted, void *context, GError **error)
{
	struct sockaddr_storage address;
	socklen_t size = endpoint_to_socket(at, &address);
	struct evconnlistener *listener = evconnlistener_new_bind(
		base, accepted, context,
		LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE, BACKLOG,
		(struct sockaddr *)&address, (int)size);

	if (listener)
		evconnlistener_set_error_cb(listener, on_accept_error);
	else
		fail(error, "cannot listen on %s: %m; choose another address or port",
		     show_endpoint(at).text);
	return listener;
}

static bool remove_stale_socket(const struct sockaddr_un *address, GError **error)
{
	auto_close int caller = open_socket(AF_UNIX, SOCK_STREAM, 0);
	struct stat status;

	if (lstat(address->sun_path, &status))
		return true;
	if (!S_ISSOCK(status.st_mode))
		return fail(
			error,
			"cannot listen on %s: it exists, and is not a socket; choose another path",
			address->sun_path);
	if (!connect(caller, (const struct sockaddr *)address, sizeof(*address)) ||
	    errno != ECONNREFUSED)
		return fail(error,
			    "cannot listen on %s: another process does; stop it, or choose another "
			    "path",
			    address->sun_path);
	unlink(address->sun_path);
	return true;
}

struct evconnlistener *listen_on_path(struct event_base *base, const char *path, mode_t mode,
				      evconnlistener_cb accepted, void *context, GError **error)
{
	struct sockaddr_un address = { AF_UNIX };

	if (!*path ||
	    g_strlcpy(address.sun_path, path, sizeof(address.sun_path)) >= sizeof(address.sun_path))
		return fail_null(error,
				 "\"%s\" cannot name a socket; give a path of 1 to %zu bytes", path,
				 sizeof(address.sun_path) - 1);
	if (!remove_stale_socket(&address, error))
		return nullptr;

	auto_close int fd = open_socket(AF_UNIX, SOCK_STREAM, 0);
	struct evconnlistener *listener = nullptr;

	/* Nobody can connect before listen(), by when the mode is right. */
	if (fd >= 0 && !bind(fd, (struct sockaddr *)&address, sizeof(address)) &&
	    !chmod(path, mode))
		listener = evconnlistener_new(base, accepted, context,
					      LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC,
					      BACKLOG, fd);
	if (!listener)
		return fail_null(
			error,
			"cannot listen on %s: %m; choose a folder that this user may write to",
			path);
	fd = -1;
	evconnlistener_set_error_cb(listener, on_accept_error);
	return listener;
}
