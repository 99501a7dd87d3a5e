/* The slot of a whole key in memory. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "slot.h"

/* The text between the braces, or nullptr if the whole key is hashed. */
const char *key_tag(const char *key, size_t length, size_t *tag_length);
uint32_t key_slot(const char *key, size_t length);
