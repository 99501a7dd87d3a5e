/* How many new flows each backend gets a second. */
#pragma once

#include "backends/backends.h"

/* Brings `open_rate` up to date, for a part of a large config at a time. To be called every second.
 */
void open_rates_sample(struct backends *backends);
