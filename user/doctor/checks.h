/* The doctor's checks. Each adds to the findings. */
#pragma once

#include "doctor/dry_run.h"
#include "doctor/findings.h"

/* Returns whether this process may go on to load programs and send probes. */
bool check_system(json_t *findings);

/* Also gives the dry run each usable interface, in the mode that it has or would get.
 */
void check_interfaces(json_t *findings, struct dry_run *run);
/* A device that is not listed, and that native XDP hands frames to. */
void check_exit(json_t *findings, const struct interfaces *interfaces, const struct link *link);

/* Warns of links that attaching will reset. Call it after check_interfaces(). */
void check_resets(json_t *findings, const struct dry_run *run);
/* Says that services bypass the host's firewall, and that its own connections bypass them. */
void check_bypass(json_t *findings, const struct config *config);

/* These need the probes to have run. */
void check_files(json_t *findings, const struct config *config);
void check_paths(json_t *findings, const struct dry_run *run);
void check_backends(json_t *findings, const struct dry_run *run);
