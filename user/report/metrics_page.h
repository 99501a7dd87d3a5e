/* Turns a status report into Prometheus's text format. */
#pragma once

#include "base/json.h"

void metrics_page(GString *page, json_t *report);
