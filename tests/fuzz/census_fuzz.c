/* Whatever nodes say in CLUSTER NODES, the topology is sound and survives being saved. */
#include "redis/census.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup((const char *)data, size);
	g_auto(GStrv) views = g_strsplit(text ? text : "", "\n\n", 4);
	const struct address source = address_from_ipv4(0x0100007f);
	struct census *census = census_new(nullptr, 0);

	for (int i = 0; views[i]; i++) {
		census_add_view(census, views[i], &source, size % (ENDPOINT_UNKNOWN + 1),
				1100 * (i + 1), nullptr);
		if (!census_settle(census))
			continue;

		json_t *json = topology_to_json(census->topology);
		g_autoptr(Topology) restored = topology_from_json(json, nullptr);

		g_assert_nonnull(restored);
		/* Slots in migration are not saved. */
		memcpy(restored->importers, census->topology->importers,
		       sizeof(restored->importers));
		g_assert_true(topology_equal(restored, census->topology));
		json_decref(json);
	}
	census_free(census);
	return 0;
}
