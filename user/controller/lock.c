#include "controller/lock.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sockets.h"
#include "dataplane/instance.h"
#include "state/saved.h"

/* Any user can bind an abstract socket, so only a holder who could be a controller counts. */
static bool is_held_by_controller(const struct sockaddr_un *name, struct ucred *holder)
{
	auto_close int fd = open_socket(AF_UNIX, SOCK_STREAM, 0);
	socklen_t size = sizeof(*holder);

	return !connect(fd, (const struct sockaddr *)name, sizeof(*name)) &&
	       !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, holder, &size) &&
	       (!holder->uid || holder->uid == geteuid());
}

static bool take_name(struct instance_lock *lock, const char *state_dir, GError **error)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	struct ucred holder;

	snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "ringlb-%016" PRIx64,
		 instance_of(state_dir));
	lock->name = open_socket(AF_UNIX, SOCK_STREAM, 0);
	if (!bind(lock->name, (struct sockaddr *)&name, sizeof(name)) &&
	    !listen(lock->name, SOMAXCONN))
		return true;
	if (errno != EADDRINUSE)
		return fail(error, "cannot make a socket to lock %s: %m", state_dir);
	if (is_held_by_controller(&name, &holder))
		return fail(error,
			    "a controller is already running for %s, as process %d, though the "
			    "folder was deleted or replaced; use `ringlb apply` to change its "
			    "config, or stop it first",
			    state_dir, holder.pid);
	log_warning("another program has the socket @%s, so only the state folder is locked",
		    name.sun_path + 1);
	return true;
}

bool instance_lock_take(struct instance_lock *lock, const char *state_dir, GError **error)
{
	*lock = (struct instance_lock){ saved_lock(state_dir, error), -1 };
	if (lock->folder >= 0 && take_name(lock, state_dir, error))
		return true;
	instance_lock_release(lock);
	return false;
}

bool instance_lock_renew(struct instance_lock *lock, const char *state_dir, GError **error)
{
	close_descriptor(&lock->folder);
	lock->folder = saved_lock(state_dir, error);
	return lock->folder >= 0;
}

void instance_lock_release(struct instance_lock *lock)
{
	close_descriptor(&lock->name);
	close_descriptor(&lock->folder);
}
