/* Finds out why packets would vanish on this host, and changes nothing on it. */
#pragma once

#include "doctor/findings.h"

/* Returns the findings for the config in that file, or with nullptr for the saved config. */
json_t *doctor_examine(const char *state_dir, const char *config_path);
