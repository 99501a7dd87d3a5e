#pragma once

#include "compile/snapshot.h"
#include "control/outcome.h"

/* Says so if the config would send a live backend's `quic_id` elsewhere, or stop reading it. */
void describe_quic_breaks(const struct snapshot *live, const struct config *config,
			  const struct service *service, struct outcome *outcome);
