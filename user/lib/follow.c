/* Following a published file. The controller renames a new file into place, and then zeroes the
 * word `current` in the old one, so readers learn of a change from their own mapping. A stat() each
 * second covers a file that somebody else replaces or deletes. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "lib/build.h"
#include "lib/failure.h"
#include "lib/mapping.h"

enum { CHECK_MILLISECONDS = 1000, MOST_ATTEMPTS = 8 };

/* What the references that stem from one ringlb_open() share. It changes only under its lock. */
struct file_follower {
	struct ringlb *_Atomic latest; /* it holds a reference */
	_Atomic uint64_t current;      /* that version's word, when it was last looked into */
	_Atomic int64_t next_check;

	alignas(64) atomic_size_t users; /* the callers' references, to any version */
	pthread_mutex_t lock;
	char *path;
	struct stat status;	     /* of the file that was last read */
	struct ringlb_error refusal; /* of that file; its code is 0 if it was accepted */
};

/* The coarse clock is always read without a system call. */
static int64_t milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static uint64_t current_word(const struct ringlb *ring)
{
	const struct file_header *header = ring->file ? ring->file->bytes : nullptr;

	return header ? __atomic_load_n(&header->current, __ATOMIC_ACQUIRE) : 0;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool is_unchanged(const struct stat *a, const struct stat *b)
{
	return is_same_file(a, b) && a->st_size == b->st_size &&
	       !memcmp(&a->st_ctim, &b->st_ctim, sizeof(a->st_ctim));
}

static struct ringlb *read_file(const char *path, int fd, size_t size, struct ringlb_error *error)
{
	struct file_mapping *file = size ? file_map(fd, size) : nullptr;
	struct file_parts parts;
	struct ringlb *ring = nullptr;

	if (size && !file)
		set_failure(error, errno, "cannot map %s: %m", path);
	else if (file_parse(path, file ? file->bytes : nullptr, size, &parts, error) &&
		 !(ring = version_of_file(&parts)))
		set_failure(error, ENOMEM, "cannot read %s: %m", path);
	if (ring)
		ring->file = file;
	else
		file_unmap(file);
	return ring;
}

static struct ringlb *load(const char *path, struct stat *status, struct ringlb_error *error)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	struct ringlb *ring = nullptr;

	if (fd < 0 || fstat(fd, status))
		set_failure(error, errno, "cannot open %s: %m%s", path,
			    errno == ENOENT ? "; does a running controller `publish` it?" : "");
	else if (!S_ISREG(status->st_mode))
		set_failure(error, EBADMSG, "%s is not a published ring, nor even a file", path);
	else
		ring = read_file(path, fd, status->st_size, error);
	if (fd >= 0)
		close(fd);
	return ring;
}

static void set_latest(struct file_follower *follower, struct ringlb *ring, uint64_t current)
{
	ring->follower = follower;
	follower->current = current;
	version_unref(atomic_exchange(&follower->latest, ring));
}

/* A file that was written over in place takes the mapped ring with it. */
static void rebuild_if_overwritten(struct file_follower *follower)
{
	const struct ringlb *latest = follower->latest;
	struct file_parts parts;

	if (!latest || !latest->file ||
	    (file_parse("", latest->file->bytes, latest->file->size, &parts, nullptr) &&
	     parts.header.generation == latest->generation))
		return;

	struct ringlb *rebuilt = version_rebuild(latest);

	if (rebuilt)
		set_latest(follower, rebuilt, 0);
}

static void load_latest(struct file_follower *follower)
{
	struct stat status;

	/* A file that is replaced while we read it has had its word zeroed already. */
	for (int attempt = 1;; attempt++) {
		struct ringlb *ring = load(follower->path, &follower->status, &follower->refusal);

		if (!ring) {
			rebuild_if_overwritten(follower);
			return;
		}

		uint64_t current = current_word(ring);
		bool replaced = !current && !stat(follower->path, &status) &&
				!is_same_file(&status, &follower->status);

		/* If changes outrun us, the next call tries again. */
		set_latest(follower, ring, replaced ? ring->generation : current);
		follower->refusal.code = 0;
		if (!replaced || attempt == MOST_ATTEMPTS)
			return;
	}
}

/* Returns whether it has looked at the file. */
static bool check_if_due(struct file_follower *follower)
{
	uint64_t current = current_word(follower->latest);
	bool signalled = current != follower->current;
	int code = follower->refusal.code;
	struct stat status;

	if (!signalled && milliseconds() < follower->next_check)
		return false;
	follower->next_check = 0; /* so that other threads wait for the result */
	follower->current = current;
	/* Reading a file again helps only if it has changed, or if the failure was ours. */
	if (signalled || (code && code != EBADMSG && code != ENOTSUP) ||
	    stat(follower->path, &status) || !is_unchanged(&status, &follower->status))
		load_latest(follower);
	follower->next_check = milliseconds() + CHECK_MILLISECONDS;
	return true;
}

static void follower_free(struct file_follower *follower)
{
	version_unref(follower->latest);
	pthread_mutex_destroy(&follower->lock);
	free(follower->path);
	free(follower);
}

/* So that the caller may change its directory. */
static char *absolute_path(const char *path)
{
	auto_free char *directory = path[0] == '/' ? nullptr : get_current_dir_name();
	char *absolute;

	if (!directory)
		return strdup(path);
	return asprintf(&absolute, "%s/%s", directory, path) < 0 ? nullptr : absolute;
}

struct ringlb *ringlb_open(const char *path, struct ringlb_error *error)
{
	struct file_follower *follower =
		aligned_alloc(alignof(struct file_follower), sizeof(*follower));

	if (follower)
		*follower =
			(struct file_follower){ .next_check = milliseconds() + CHECK_MILLISECONDS,
						.lock = PTHREAD_MUTEX_INITIALIZER,
						.path = absolute_path(path) };
	if (!follower || !follower->path) {
		free(follower);
		set_failure(error, ENOMEM, "cannot open %s: %m", path);
		return nullptr;
	}
	load_latest(follower);
	if (follower->latest)
		return ringlb_ref(follower->latest);
	set_failure(error, follower->refusal.code, "%s", follower->refusal.message);
	follower_free(follower);
	return nullptr;
}

int ringlb_refresh(struct ringlb **ring, struct ringlb_error *error)
{
	struct ringlb *held = *ring;
	struct file_follower *follower = held->follower;
	int result = 0;

	/* In this order, a check that another thread has begun fails one of the three. */
	if (!follower || (current_word(held) == follower->current &&
			  milliseconds() < follower->next_check && held == follower->latest))
		return 0;
	pthread_mutex_lock(&follower->lock);

	bool checked = check_if_due(follower);

	if (follower->latest != held) {
		*ring = follower->latest;
		atomic_fetch_add(&(*ring)->references, 1);
		result = 1;
	} else if (checked && follower->refusal.code) {
		set_failure(error, follower->refusal.code, "%s", follower->refusal.message);
		result = -1;
	}
	pthread_mutex_unlock(&follower->lock);
	if (result > 0)
		version_unref(held);
	return result;
}

struct ringlb *ringlb_ref(struct ringlb *ring)
{
	atomic_fetch_add(&ring->references, 1);
	if (ring->follower)
		atomic_fetch_add(&ring->follower->users, 1);
	return ring;
}

void ringlb_close(struct ringlb *ring)
{
	struct file_follower *follower = ring ? ring->follower : nullptr;

	version_unref(ring);
	if (follower && atomic_fetch_sub(&follower->users, 1) == 1)
		follower_free(follower);
}
