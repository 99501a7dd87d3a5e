#include "publish/announcer.h"

#include "base/log.h"
#include "net/announce.h"

static bool set_table(uint32_t table, const GArray *addresses, bool is_news)
{
	g_autoptr(GError) error = nullptr;
	size_t count = addresses ? addresses->len : 0;

	if (!announce_set(table, count ? (const void *)addresses->data : nullptr, count, &error)) {
		log_error("%s", error->message);
		return false;
	}
	if (is_news)
		log_info("routing table %u now announces %zu VIP%s", table, count,
			 count == 1 ? "" : "s");
	return true;
}

void announce(struct announcer *announcer, uint32_t table, const GArray *vips)
{
	if (table) {
		g_autoptr(GArray) served = g_array_new(false, false, sizeof(struct address));

		EACH_ELEMENT(struct vip, vip, vips)
			if (vip->served)
				g_array_append_val(served, vip->address);

		uint64_t hash = XXH3_64bits_withSeed(served->data,
						     served->len * sizeof(struct address), table);

		/* This is done even if nothing has changed, since somebody may have flushed the
		 * table. */
		if (set_table(table, served, hash != announcer->hash))
			announcer->hash = hash;
	} else {
		announcer->hash = 0;
	}
	if (!announcer->table || announcer->table == table ||
	    set_table(announcer->table, nullptr, true))
		announcer->table = table;
}
