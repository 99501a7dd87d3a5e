#include "base/problems.h"

#include "base/log.h"

GPtrArray *problems_new()
{
	return g_ptr_array_new_with_free_func(g_free);
}

static void add_copy(GPtrArray *problems, const char *kind, const char *fix, const char *text)
{
	size_t size = strlen(text) + 1;
	struct problem *problem = g_malloc(sizeof(*problem) + size);

	*problem = (struct problem){ kind, fix };
	memcpy(problem->text, text, size);
	g_ptr_array_add(problems, problem);
}

void problem_add(GPtrArray *problems, const char *kind, const char *fix, const char *format, ...)
{
	g_autofree char *wrong = FORMATTED(format);
	g_autofree char *text = g_strconcat(wrong, "; ", fix, nullptr);

	add_copy(problems, kind, fix, text);
}

void problems_extend(GPtrArray *problems, const GPtrArray *more)
{
	EACH_POINTER(const struct problem, problem, more)
		add_copy(problems, problem->kind, problem->fix, problem->text);
}

static bool has_alike(const GPtrArray *problems, const struct problem *problem)
{
	EACH_POINTER(const struct problem, other, problems)
		if (!strcmp(other->kind, problem->kind) && !strcmp(other->fix, problem->fix))
			return true;
	return false;
}

GPtrArray *problems_distinct(const GPtrArray *problems)
{
	GPtrArray *distinct = g_ptr_array_new();

	for (guint i = 0; problems && i < problems->len; i++)
		if (!has_alike(distinct, problems->pdata[i]))
			g_ptr_array_add(distinct, problems->pdata[i]);
	return distinct;
}

void problems_log(const GPtrArray *before, const GPtrArray *now)
{
	g_autoptr(GPtrArray) old = problems_distinct(before);
	g_autoptr(GPtrArray) new = problems_distinct(now);

	EACH_POINTER(const struct problem, problem, new)
		if (!has_alike(old, problem))
			log_warning("problem %s: %s", problem->kind, problem->text);
	EACH_POINTER(const struct problem, problem, old)
		if (!has_alike(new, problem))
			log_info("problem %s is over", problem->kind);
}
