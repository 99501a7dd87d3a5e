#include "publish/ring_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "lib/format.h"

enum { OPEN_FLAGS = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK };

void ring_file_init(struct ring_file *file, const char *path)
{
	g_autofree char *folder = g_path_get_dirname(path);
	g_autofree char *name = g_path_get_basename(path);

	*file = (struct ring_file){ g_strdup(path), g_strdup_printf("%s/.%s.new", folder, name), -1,
				    -1 };
}

void ring_file_clear(struct ring_file *file)
{
	ring_file_unstage(file);
	close_descriptor(&file->fd);
	g_free(file->path);
	g_free(file->staged_path);
}

/* Only a write lock counts, so one who may only read the file cannot pose as its controller. */
static bool is_kept(const char *path)
{
	auto_close int fd = open(path, O_RDONLY | OPEN_FLAGS);
	struct flock lock = { .l_type = F_RDLCK };

	return fd >= 0 && !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

static bool is_ring(int fd)
{
	char magic[sizeof(FILE_MAGIC) - 1];

	return pread(fd, magic, sizeof(magic), 0) == sizeof(magic) &&
	       !memcmp(magic, FILE_MAGIC, sizeof(magic));
}

static bool is_own(const struct ring_file *file, const struct stat *status)
{
	return file->fd >= 0 && status->st_dev == file->status.st_dev &&
	       status->st_ino == file->status.st_ino;
}

static bool cannot_write(const struct ring_file *file, GError **error)
{
	return fail(error, "cannot write %s: %m%s", file->path,
		    errno == EROFS || errno == EACCES
			    ? "; publish in a folder that the controller may write, which under "
			      "systemd is /var/lib/ringlb-rings or /run/ringlb"
			    : "");
}

static bool kept_by_another(const struct ring_file *file, GError **error)
{
	return fail(error, "another service or controller publishes %s; choose another path",
		    file->path);
}

bool ring_file_check(const struct ring_file *file, bool was_ours, GError **error)
{
	struct stat status;

	if (lstat(file->path, &status))
		return errno == ENOENT || cannot_write(file, error);
	if (is_own(file, &status))
		return true;
	if (!S_ISREG(status.st_mode))
		return fail(error, "%s is %s; give `publish` the path of a file", file->path,
			    S_ISDIR(status.st_mode)   ? "a folder"
			    : S_ISLNK(status.st_mode) ? "a symbolic link"
						      : "not a plain file");
	if (is_kept(file->path))
		return kept_by_another(file, error);

	auto_close int fd = open(file->path, O_RDONLY | OPEN_FLAGS);

	return was_ours || !status.st_size || is_ring(fd) ||
	       fail(error, "%s exists and is not a ring; remove it, or choose another path",
		    file->path);
}

/* Readers run as other users, so the controller's umask must not apply. */
static bool make_folders(const char *path)
{
	g_autofree char *folder = g_strdup(path);

	for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		if (access(folder, F_OK) && (mkdir(folder, 0755) || chmod(folder, 0755)))
			return false;
	}
	return true;
}

static int create(const char *path)
{
	constexpr int flags = O_RDWR | O_CREAT | O_EXCL | OPEN_FLAGS;
	int fd = open(path, flags, 0600);

	if (fd >= 0 || (errno != ENOENT && errno != EEXIST))
		return fd;
	if (errno == ENOENT ? !make_folders(path) : is_kept(path) || unlink(path))
		return -1;
	return open(path, flags, 0600);
}

bool ring_file_stage(struct ring_file *file, FileImage *image, GError **error)
{
	int fd = file->staged_fd = create(file->staged_path);

	if (fd < 0)
		return errno == EEXIST ? kept_by_another(file, error) : cannot_write(file, error);
	/* The clock keeps generations growing from one controller to the next. */
	file->generation = MAX(file->generation + 1, (uint64_t)g_get_real_time());
	if (!fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK }) &&
	    file_image_write(image, file->generation, fd) && !fchmod(fd, 0644))
		return true;
	cannot_write(file, error);
	ring_file_unstage(file);
	return false;
}

void ring_file_unstage(struct ring_file *file)
{
	if (file->staged_fd < 0)
		return;
	unlink(file->staged_path);
	close(file->staged_fd);
	file->staged_fd = -1;
}

/* If this fails, readers still notice within a second. */
static bool mark_replaced(int fd)
{
	return is_ring(fd) && pwrite(fd, &(uint64_t){ 0 }, sizeof(uint64_t),
				     offsetof(struct file_header, current)) > 0;
}

/* Readers may have our last version, or one that an earlier controller or somebody else put there.
 */
static void retire(struct ring_file *file, int occupant)
{
	mark_replaced(occupant);
	mark_replaced(file->fd);
	close_descriptor(&file->fd);
	file->fd = -1;
}

bool ring_file_commit(struct ring_file *file, GError **error)
{
	auto_close int occupant = open(file->path, O_RDWR | OPEN_FLAGS);

	if (rename(file->staged_path, file->path))
		return cannot_write(file, error);
	retire(file, occupant);
	file->fd = file->staged_fd;
	file->staged_fd = -1;
	fstat(file->fd, &file->status);
	return true;
}

bool ring_file_is_intact(const struct ring_file *file)
{
	struct stat status;

	return !lstat(file->path, &status) && is_own(file, &status) &&
	       status.st_size == file->status.st_size &&
	       !memcmp(&status.st_mtim, &file->status.st_mtim, sizeof(status.st_mtim));
}

bool ring_file_delete(struct ring_file *file)
{
	auto_close int occupant = open(file->path, O_RDWR | OPEN_FLAGS);

	if (!is_ring(occupant) || !ring_file_check(file, true, nullptr) || unlink(file->path))
		return false;
	retire(file, occupant);
	return true;
}
