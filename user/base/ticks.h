/* The BPF programs' clock, in ticks of about 0.27 s. */
#pragma once

#include <stdint.h>

uint32_t tick_now(void);
/* Rounded up, plus one because the current tick has partly passed. */
uint32_t ticks_from_milliseconds(int64_t milliseconds);
double ticks_to_seconds(int64_t ticks);
