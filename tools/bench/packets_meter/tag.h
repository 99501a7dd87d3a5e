#pragma once

/* Rewrites the program's live root as the controller would if the backends were on a VLAN. That
 * lets a kernel without VLAN devices time them. */
void tag_backends(int program);
