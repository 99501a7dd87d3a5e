/* Whether published files can be written, and then read by other users. */
#include <sys/stat.h>
#include <unistd.h>

#include "doctor/checks.h"

/* The folder that holds the path or, if that is yet to be made, the nearest above it. */
static char *nearest_folder(const char *path)
{
	char *folder = g_path_get_dirname(path);

	while (strcmp(folder, "/") != 0 && access(folder, F_OK)) {
		g_autofree char *missing = folder;

		folder = g_path_get_dirname(missing);
	}
	return folder;
}

/* That folder or one above it, if only its owner may enter it. */
static char *private_folder(const char *folder)
{
	g_autofree char *path = g_strdup(folder);
	struct stat status;

	for (char *slash; (slash = strrchr(path, '/')); *slash = '\0')
		if (!stat(path, &status) && !(status.st_mode & (S_IXGRP | S_IXOTH)))
			return g_steal_pointer(&path);
	return nullptr;
}

static void check_file(json_t *findings, const char *path)
{
	g_autofree char *folder = nearest_folder(path);
	g_autofree char *closed = private_folder(folder);

	if (access(folder, W_OK | X_OK))
		set_fix(find(findings, LEVEL_FAULT, "publish", "%s cannot be written: %m", path),
			"publish in a folder that the controller's user may write");
	else if (closed)
		set_fix(find(findings, LEVEL_WARNING, "publish", "only the owner of %s can read %s",
			     closed, path),
			"if nginx's workers run as another user, publish in a folder that they may "
			"enter, such as /var/lib/ringlb-rings");
	else
		find(findings, LEVEL_OK, "publish", "%s can be written and read", path);
}

void check_files(json_t *findings, const struct config *config)
{
	EACH_SERVICE(service, config)
		if (service->publish)
			check_file(findings, service->publish);
}
