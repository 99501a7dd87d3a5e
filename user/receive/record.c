#include "receive/record.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <stdint.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <unistd.h>

#include "net/sysctl.h"

#define FOLDER "receive"

enum { FORMAT = 1, LOCK_SECONDS = 60, LOCK_TRIES_PER_SECOND = 100 };

/* Unlike its inode number, a namespace's cookie is never given to another. */
static bool read_namespace(uint64_t *cookie, GError **error)
{
	auto_close int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	socklen_t size = sizeof(*cookie);

	return (probe >= 0 && !getsockopt(probe, SOL_SOCKET, SO_NETNS_COOKIE, cookie, &size)) ||
	       fail(error,
		    "cannot identify the network namespace: %m; ringlb needs Linux 6.1 or later");
}

static bool lock_folder(receive_record *record, GError **error)
{
	if (!g_mkdir_with_parents(record->folder, 0700))
		record->lock = open(record->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (record->lock < 0)
		return fail(error,
			    "cannot open the folder %s: %m; run as root, or give another "
			    "--state-dir",
			    record->folder);
	for (int i = 0; i < LOCK_SECONDS * LOCK_TRIES_PER_SECOND; i++) {
		if (!flock(record->lock, LOCK_EX | LOCK_NB))
			return true;
		g_usleep(G_USEC_PER_SEC / LOCK_TRIES_PER_SECOND);
	}
	return fail(error, "another `ringlb receive` has held %s for %d s; end it, and try again",
		    record->folder, LOCK_SECONDS);
}

static bool load(receive_record *record, GError **error)
{
	json_error_t why = { 0 };
	int format = 0;

	if (access(record->path, F_OK) && errno == ENOENT)
		record->root = json_pack("{si s{} s{} s{} s{}}", "format", FORMAT, "requests",
					 "addresses", "settings", "qdiscs");
	else
		record->root = json_load_file(record->path, 0, &why);
	if (!json_unpack(record->root, "{si so so so so}", "format", &format, "requests",
			 &record->requests, "addresses", &record->addresses, "settings",
			 &record->settings, "qdiscs", &record->qdiscs) &&
	    format == FORMAT && json_is_object(record->requests) &&
	    json_is_object(record->addresses) && json_is_object(record->settings) &&
	    json_is_object(record->qdiscs))
		return true;
	return fail(
		error,
		"cannot read %s: %s; remove it, and take by hand from lo any VIP that should go",
		record->path, record->root ? "not a record of this version" : why.text);
}

/* `names` maps old keys to new ones. Keys may trade places, so all leave before any returns. */
static void rename_keys(json_t *object, json_t *names)
{
	json_auto_t *renamed = json_object();

	EACH_MEMBER(old, new, names)
		if (!json_object_set(renamed, json_string_value(new), json_object_get(object, old)))
			json_object_del(object, old);
	json_object_update(object, renamed);
}

static void follow_renames(receive_record *record)
{
	json_auto_t *names = json_object(), *settings = json_object();
	char new[IF_NAMESIZE];

	EACH_MEMBER(old, index, json_object_get(record->root, "indexes")) {
		if (!if_indextoname(json_integer_value(index), new) || !strcmp(old, new))
			continue;
		g_autofree char *setting = g_strdup_printf(RP_FILTER_OF, old);

		json_object_set_new(names, old, json_string(new));
		json_object_set_new(settings, setting, json_sprintf(RP_FILTER_OF, new));
	}
	EACH_MEMBER(old, request, record->requests) {
		json_object_set_new(request, "first_name",
				    json_string(receive_first_name(request, old)));
		rename_keys(json_object_get(request, "devices"), names);
	}
	rename_keys(record->requests, names);
	rename_keys(record->qdiscs, names);
	rename_keys(record->settings, settings);
}

static void note_indexes(json_t *indexes, json_t *by_name)
{
	EACH_KEY(name, by_name)
		json_object_set_new(indexes, name, json_integer(if_nametoindex(name)));
}

/* The index of each link that the record names, by which follow_renames() finds it again. */
static json_t *indexes_of(const receive_record *record)
{
	json_t *indexes = json_object();

	note_indexes(indexes, record->requests);
	note_indexes(indexes, record->qdiscs);
	EACH_MEMBER(interface, request, record->requests)
		note_indexes(indexes, json_object_get(request, "devices"));
	return indexes;
}

bool receive_record_has_folder(const char *state_dir)
{
	g_autofree char *folder = g_build_filename(state_dir, FOLDER, nullptr);

	return g_file_test(folder, G_FILE_TEST_IS_DIR);
}

bool receive_record_open(receive_record *record, const char *state_dir, GError **error)
{
	uint64_t cookie = 0;

	record->lock = -1;
	record->folder = g_build_filename(state_dir, FOLDER, nullptr);
	record->boot = sysctl_read("kernel/random/boot_id", error);
	if (!record->boot || !read_namespace(&cookie, error))
		return false;
	record->path = g_strdup_printf("%s/%s.%" G_GUINT64_FORMAT ".json", record->folder,
				       record->boot, cookie);
	if (!lock_folder(record, error) || !load(record, error))
		return false;
	follow_renames(record);
	return true;
}

static void forget_earlier_boots(const receive_record *record)
{
	g_autoptr(GDir) folder = g_dir_open(record->folder, 0, nullptr);

	for (const char *name; folder && (name = g_dir_read_name(folder));)
		if (g_pattern_match_simple("*-*-*-*-*.*.json", name) &&
		    !g_str_has_prefix(name, record->boot))
			unlinkat(record->lock, name, 0);
}

bool receive_record_save(const receive_record *record, GError **error)
{
	forget_earlier_boots(record);
	if (!json_object_size(record->requests) && !json_object_size(record->addresses) &&
	    !json_object_size(record->settings) && !json_object_size(record->qdiscs))
		return !unlink(record->path) || errno == ENOENT ||
		       fail(error, "cannot remove %s: %m", record->path);
	json_object_set_new(record->root, "indexes", indexes_of(record));
	g_autofree char *text = json_dumps(record->root, JSON_INDENT(1));

	return g_file_set_contents_full(record->path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT,
					0600, error);
}

void receive_record_close(receive_record *record)
{
	if (record->folder && record->lock >= 0)
		close(record->lock);
	json_decref(record->root);
	g_free(record->folder);
	g_free(record->boot);
	g_free(record->path);
}
