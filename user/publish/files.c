#include "publish/files.h"

#include "base/log.h"
#include "base/problems.h"
#include "publish/ring_file.h"

struct kept_file {
	struct ring_file file;
	bool in_force, wanted; /* by the live config, and by the one being prepared */
	uint64_t fingerprint, staged_fingerprint; /* of what it should hold */
	bool outdated;				  /* it does not hold that */
	GError *trouble;			  /* why not */
};

struct file_publisher {
	GPtrArray *files;
	GHashTable *by_path;
};

static void kept_file_free(void *pointer)
{
	struct kept_file *kept = pointer;

	ring_file_clear(&kept->file);
	g_clear_error(&kept->trouble);
	g_free(kept);
}

static struct kept_file *obtain(struct file_publisher *publisher, const char *path)
{
	struct kept_file *kept = g_hash_table_lookup(publisher->by_path, path);

	if (kept)
		return kept;
	kept = NEW(struct kept_file, .outdated = true);
	ring_file_init(&kept->file, path);
	g_ptr_array_add(publisher->files, kept);
	g_hash_table_insert(publisher->by_path, kept->file.path, kept);
	return kept;
}

struct file_publisher *file_publisher_new(const struct config *saved)
{
	struct file_publisher *publisher =
		NEW(struct file_publisher, g_ptr_array_new_with_free_func(kept_file_free),
		    g_hash_table_new(g_str_hash, g_str_equal));

	if (saved)
		EACH_SERVICE(service, saved)
			if (service->publish)
				obtain(publisher, service->publish)->in_force = true;
	return publisher;
}

void file_publisher_free(struct file_publisher *publisher)
{
	if (!publisher)
		return;
	g_hash_table_unref(publisher->by_path);
	g_ptr_array_unref(publisher->files);
	g_free(publisher);
}

bool files_check(const struct file_publisher *publisher, const struct config *config,
		 GError **error)
{
	EACH_SERVICE(service, config) {
		struct ring_file file;

		if (!service->publish ||
		    g_hash_table_contains(publisher->by_path, service->publish))
			continue;
		ring_file_init(&file, service->publish);

		bool usable = ring_file_check(&file, false, error);

		ring_file_clear(&file);
		if (!usable)
			return fail_within(error, "service \"%s\": ", service->name);
	}
	return true;
}

static bool prepare_file(struct kept_file *kept, FileImage *image, bool commanded, GError **error)
{
	kept->wanted = true;
	kept->staged_fingerprint = file_image_fingerprint(image);

	bool changes = kept->staged_fingerprint != kept->fingerprint;
	GError *trouble = nullptr;

	if ((!changes && !kept->outdated) ||
	    (ring_file_check(&kept->file, kept->in_force, &trouble) &&
	     ring_file_stage(&kept->file, image, &trouble)))
		return true;
	if (commanded && changes) {
		g_propagate_error(error, trouble);
		return false;
	}
	g_clear_error(&kept->trouble);
	kept->trouble = trouble;
	kept->outdated = true;
	return true;
}

bool files_prepare(struct file_publisher *publisher, const struct snapshot *snapshot,
		   bool commanded, GError **error)
{
	EACH_FRONTEND(frontend, snapshot)
	{
		if (!frontend->is_file)
			continue;

		g_autoptr(FileImage) image = file_image_new(snapshot, frontend);

		if (!prepare_file(obtain(publisher, frontend->service->publish), image, commanded,
				  error))
			return fail_within(error, "service \"%s\": ", frontend->service->name);
	}
	return true;
}

void files_commit(struct file_publisher *publisher)
{
	/* Deleting comes first, since a new path may be another spelling of an old one. */
	EACH_POINTER(struct kept_file, kept, publisher->files)
		if (!(kept->in_force = kept->wanted))
			ring_file_delete(&kept->file);
	EACH_POINTER(struct kept_file, kept, publisher->files) {
		kept->fingerprint = kept->staged_fingerprint;
		if (kept->file.staged_fd >= 0) {
			g_clear_error(&kept->trouble);
			kept->outdated = !ring_file_commit(&kept->file, &kept->trouble);
		}
	}
	files_abort(publisher);
}

void files_abort(struct file_publisher *publisher)
{
	for (guint i = publisher->files->len; i--;) {
		struct kept_file *kept = publisher->files->pdata[i];

		ring_file_unstage(&kept->file);
		kept->wanted = false;
		if (!kept->in_force) {
			g_hash_table_remove(publisher->by_path, kept->file.path);
			g_ptr_array_remove_index_fast(publisher->files, i);
		}
	}
}

bool files_watch(struct file_publisher *publisher)
{
	bool any = false;

	EACH_POINTER(struct kept_file, kept, publisher->files) {
		if (!kept->outdated && !ring_file_is_intact(&kept->file)) {
			log_warning("%s was changed or deleted, so it is written again",
				    kept->file.path);
			kept->outdated = true;
		}
		any |= kept->outdated;
	}
	return any;
}

void files_problems(const struct file_publisher *publisher, GPtrArray *problems)
{
	EACH_POINTER(struct kept_file, kept, publisher->files)
		if (kept->trouble)
			problem_add(problems, "cannot_write_ring",
				    "mend the cause, which the log names",
				    "a published ring is out of date: %s", kept->trouble->message);
}

void files_delete(struct file_publisher *publisher, GPtrArray *paths)
{
	EACH_POINTER(struct kept_file, kept, publisher->files)
		if (ring_file_delete(&kept->file) && paths)
			g_ptr_array_add(paths, g_strdup(kept->file.path));
}
