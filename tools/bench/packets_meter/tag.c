#include "tag.h"

#include <arpa/inet.h>
#include <err.h>

#include "dataplane/maps.h"

enum { VLAN_ID = 7 };

void tag_backends(int program)
{
	g_autoptr(GError) error = nullptr;
	g_autoptr(Dataplane) dataplane = dataplane_of_program(program, &error);

	if (!dataplane)
		errx(1, "%s", error->message);

	struct root *root = dataplane->live.memory;

	EACH_OF(path, root->paths, PATH_SLOTS)
		path->vlan = htons(VLAN_ID);
	EACH_OF(rule, root->rules, root->rule_count)
		if (rule->fast_path == FAST_BARE_IPIP)
			rule->fast_path = FAST_DIRECT;
}
