#include "nginx/rings.h"

enum {
	MOST_RINGS = 4096, /* as many as one controller can publish */
	RETRY_MS = 1000,
};

/* Only files that exist get one of these, so clients cannot fill the memory with names. */
struct known_file {
	ngx_str_node_t node;
	ngx_queue_t by_use;
	struct live_ring live; /* no ring while the file has only ever been refused */
	int refusal;	       /* the code of the last error that was logged */
	ngx_msec_t tried;
	char path[];
};

static ngx_rbtree_node_t no_file;
static ngx_rbtree_t files = { &no_file, &no_file, ngx_str_rbtree_insert_value };
static ngx_queue_t files_by_use = { &files_by_use, &files_by_use };
static size_t file_count;

/* nginx may start before the controller, so a missing ring is no error yet. */
static void warn_if_unreadable(ngx_conf_t *cf, const char *path)
{
	struct ringlb_error error;
	struct ringlb *ring = ringlb_open(path, &error);

	if (!ring)
		ngx_conf_log_error(NGX_LOG_WARN, cf, 0,
				   "ringlb: %s; requests will fail until a controller publishes it",
				   error.message);
	ringlb_close(ring);
}

bool ring_path_compile(ngx_conf_t *cf, ngx_str_t text, struct ring_path *path)
{
	ngx_http_compile_complex_value_t compiler = { .cf = cf,
						      .value = &text,
						      .complex_value = &path->value };
	bool after_variable = false;

	if (!text.len || text.data[0] == '$') {
		ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
				   "ringlb: the path \"%V\" must start with the rings' folder, "
				   "as in /var/lib/ringlb-rings/$name",
				   &text);
		return false;
	}
	if (ngx_conf_full_name(cf->cycle, &text, 0) != NGX_OK)
		return false;
	for (size_t i = 0; i < text.len; i++) {
		after_variable |= text.data[i] == '$';
		if (text.data[i] == '/' && after_variable)
			path->slashes++;
		else if (text.data[i] == '/')
			path->folder_length = i + 1;
	}
	if (!after_variable)
		warn_if_unreadable(cf, (const char *)text.data);
	return ngx_http_compile_complex_value(&compiler) == NGX_OK;
}

/* Variables may add no slash and no control character, and may leave no name empty or starting with
 * a dot. That rules out "..", and the controller's unfinished files. */
static bool stays_in_folder(const struct ring_path *path, ngx_str_t file)
{
	size_t slashes = 0;

	for (size_t i = path->folder_length; i < file.len; i++) {
		u_char c = file.data[i];

		if (iscntrl(c) || (file.data[i - 1] == '/' && (c == '.' || c == '/')))
			return false;
		slashes += c == '/';
	}
	return slashes == path->slashes && file.data[file.len - 1] != '/';
}

ngx_int_t ring_path_expand(ngx_http_request_t *r, struct ring_path *path, ngx_str_t *file)
{
	if (ngx_http_complex_value(r, &path->value, file) != NGX_OK)
		return NGX_ERROR;
	if (!path->value.lengths || stays_in_folder(path, *file))
		return NGX_OK;
	ngx_log_error(NGX_LOG_ERR, r->connection->log, 0,
		      "ringlb: the variables in \"%V\" must give plain file names, with no slash "
		      "and no leading dot",
		      &path->value.value);
	return NGX_DECLINED;
}

static void forget_file(struct known_file *file)
{
	ngx_rbtree_delete(&files, &file->node.node);
	ngx_queue_remove(&file->by_use);
	file_count--;
	ringlb_close(file->live.ring);
	ngx_free(file);
}

static struct known_file *add_file(ngx_str_t path, uint64_t id, ngx_log_t *log)
{
	struct known_file *file = ngx_calloc(sizeof(*file) + path.len + 1, log);

	if (!file)
		return nullptr;
	ngx_memcpy(file->path, path.data, path.len);
	file->node.node.key = (uint32_t)id;
	file->node.str = (ngx_str_t){ path.len, (u_char *)file->path };
	file->live.id = id;
	ngx_rbtree_insert(&files, &file->node.node);
	ngx_queue_insert_head(&files_by_use, &file->by_use);
	file_count++;
	return file;
}

static void note_new_version(struct known_file *file)
{
	file->refusal = 0;
	file->live.owners = 0;
	for (size_t i = 0; i < ringlb_count(file->live.ring); i++)
		file->live.owners += ringlb_at(file->live.ring, i)->share > 0;
}

static void refresh_ring(struct known_file *file, ngx_log_t *log)
{
	struct ringlb_error error;
	int outcome = ringlb_refresh(&file->live.ring, &error);

	if (outcome > 0) {
		note_new_version(file);
	} else if (outcome < 0 && error.code != file->refusal) {
		file->refusal = error.code;
		ngx_log_error(NGX_LOG_ERR, log, 0, "ringlb: %s; keeping the last good ring",
			      error.message);
	}
}

/* Returns whether the file is worth remembering. Refusing one can take a pass over all of it, so
 * that is not repeated for every request. */
static bool open_ring(struct known_file *file, ngx_log_t *log)
{
	struct ringlb_error error;

	if (file->refusal && ngx_current_msec - file->tried < RETRY_MS)
		return true;
	file->live.ring = ringlb_open(file->path, &error);
	if (file->live.ring) {
		note_new_version(file);
		return true;
	}
	ngx_log_error(NGX_LOG_ERR, log, 0, "ringlb: %s", error.message);
	file->refusal = error.code;
	file->tried = ngx_current_msec;
	return error.code == EBADMSG || error.code == ENOTSUP;
}

const struct live_ring *rings_get(ngx_str_t path, ngx_log_t *log)
{
	uint64_t id = XXH3_64bits(path.data, path.len);
	struct known_file *file = (struct known_file *)ngx_str_rbtree_lookup(&files, &path, id);

	if (!file)
		file = add_file(path, id, log);
	if (!file)
		return nullptr;
	if (file->live.ring) {
		refresh_ring(file, log);
	} else if (!open_ring(file, log)) {
		forget_file(file);
		return nullptr;
	}
	ngx_queue_remove(&file->by_use);
	ngx_queue_insert_head(&files_by_use, &file->by_use);
	if (file_count > MOST_RINGS)
		forget_file(
			ngx_queue_data(ngx_queue_last(&files_by_use), struct known_file, by_use));
	return file->live.ring ? &file->live : nullptr;
}
