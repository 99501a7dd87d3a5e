/* What the gateway says of itself: one primary that owns every slot. */
#pragma once

#include "gateway/catalog.h"

handler handle_role;
handler handle_cluster_info, handle_cluster_myid, handle_cluster_nodes, handle_cluster_shards,
	handle_cluster_slots;
