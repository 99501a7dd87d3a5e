#include "controller/detach.h"

#include "dataplane/programs.h"
#include "net/announce.h"
#include "state/saved.h"

static void delete_files(struct file_publisher *files, const struct config *saved, json_t *result)
{
	struct file_publisher *own = files ? nullptr : file_publisher_new(saved);
	g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);

	files_delete(files ? files : own, paths);
	file_publisher_free(own);
	if (paths->len)
		json_object_set_new(result, "files", json_array());
	EACH_POINTER(const char, path, paths)
		json_add_line(result, "files", "%s", path);
}

json_t *detach_instance(const char *state_dir, struct file_publisher *files, GError **error)
{
	g_autoptr(Intent) intent = saved_load(state_dir, nullptr);
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	uint32_t table = intent && intent->config ? intent->config->settings->announce_table : 0;
	g_autoptr(json_t) result = json_pack("{s[]}", "interfaces");

	if ((table && !announce_set(table, nullptr, 0, error)) ||
	    !balancer_detach_all(instance_of(state_dir), names, error))
		return nullptr;
	for (guint i = 0; i < names->len; i++)
		json_add_line(result, "interfaces", "%s", (const char *)names->pdata[i]);
	delete_files(files, intent ? intent->config : nullptr, result);
	if (intent && intent->config && (names->len || json_object_get(result, "files"))) {
		intent->file_digest = 0;
		g_array_set_size(intent->rolled_back, 0);
		g_array_set_size(intent->migrations, 0);
		intent_record(intent, "detach", "stop forwarding", nullptr);
		saved_store(state_dir, intent, nullptr);
	}
	return g_steal_pointer(&result);
}
