/* What the operator wants: the config, and all that commands have added to it. It is what a state
 * folder saves. The controller changes a copy, and keeps it only once it is saved and live. */
#pragma once

#include <jansson.h>

#include "config/config.h"

/* A config that is, or was, in force. */
struct revision {
	uint64_t file;	 /* a hash of its text, which names its file */
	uint64_t digest; /* struct config's */
	bool undone;	 /* one of its pools was rolled back, so no rollback returns to it */
};

/* How a timed migration proceeds, and what makes it roll back. */
struct pace {
	int64_t over; /* milliseconds from 0% to 100%; 0 if it is turned by hand */
	char *guard;  /* a shell command, or nullptr */
	double max_unhealthy;
	bool max_is_share; /* else a number of backends */
};

struct migration {
	char *pool;
	struct config *from;
	struct revision revision; /* of `from` */
	double fraction;
	struct pace pace;
	bool paused;
	int64_t stepped_at; /* by g_get_monotonic_time(); not saved */
};

struct drain {
	char *pool;
	struct endpoint at;
};

struct intent {
	struct config *config; /* during a migration, its target */
	GArray *revisions;     /* struct revision, oldest first; the last is `config` */
	GArray *migrations;    /* struct migration */
	GArray *drains;	       /* struct drain */
	GArray *rolled_back;   /* uint64_t: the digests of configs that were rolled back */
	uint64_t file_digest;  /* of the file that `run` was given, when it was last applied */
	json_t *abandoned;     /* by pool: why its last migration was rolled back */
	json_t *answers;       /* from DNS; see config/resolve.h. It is replaced, never changed */
	bool out;
	json_t *history; /* oldest first */
};

struct intent *intent_new(void);
struct intent *intent_copy(const struct intent *intent);
void intent_free(struct intent *intent);
typedef struct intent Intent;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Intent, intent_free)

/* Makes that config the newest revision. */
void intent_advance(struct intent *intent, struct config *config);
/* Notes that every revision after that one was rolled back. */
void intent_disown_after(struct intent *intent, struct revision revision);
/* How far back the config before this one is, or 0 if there is none. */
guint intent_previous(const struct intent *intent);
bool intent_was_rolled_back(const struct intent *intent, uint64_t digest);
void intent_forgive(struct intent *intent, uint64_t digest);

static inline struct revision *intent_revision(const struct intent *intent, guint back)
{
	return &g_array_index(intent->revisions, struct revision,
			      intent->revisions->len - 1 - back);
}

static inline struct migration *intent_migration_at(const struct intent *intent, guint index)
{
	return &g_array_index(intent->migrations, struct migration, index);
}

#define EACH_MIGRATION(name, intent) EACH_ELEMENT(struct migration, name, (intent)->migrations)
#define EACH_DRAIN(name, intent) EACH_ELEMENT(struct drain, name, (intent)->drains)

/* The pool of that name in the config in force, with addresses for its DNS names; or nullptr. */
struct pool *intent_resolve(const struct intent *intent, const char *pool);

struct migration *intent_migration(const struct intent *intent, const char *pool);
/* Copies what the migration points to. */
void intent_add_migration(struct intent *intent, const struct migration *migration);
void intent_end_migration(struct intent *intent, const struct migration *migration);
/* At 1 the migration ends. */
void intent_set_fraction(struct intent *intent, struct migration *migration, double fraction);

void intent_note_abandoned(struct intent *intent, const char *pool, const char *why);

const struct drain *intent_drain(const struct intent *intent, const char *pool,
				 const struct endpoint *at);
/* Returns whether that changed anything. */
bool intent_set_drained(struct intent *intent, const char *pool, const struct endpoint *at,
			bool drained);

/* Equal on balancers that were told the same, whatever their interfaces. */
uint64_t intent_fingerprint(const struct intent *intent);
/* `changes` are the sentences that the summary sums up, or nullptr. */
void intent_record(struct intent *intent, const char *cause, const char *summary,
		   const GPtrArray *changes);
