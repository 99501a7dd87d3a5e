#include <linux/capability.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/kernel.h"
#include "doctor/checks.h"

#define OLDEST_KERNEL "6.1"

/* Only a warning, since distributions backport features. Loading the program is the real test. */
static void check_kernel(json_t *findings)
{
	struct utsname system;

	uname(&system);
	if (kernel_is_at_least(OLDEST_KERNEL))
		find(findings, LEVEL_OK, "kernel", "Linux %s", system.release);
	else
		set_fix(find(findings, LEVEL_WARNING, "kernel",
			     "Linux %s is older than " OLDEST_KERNEL ", which ringlb is made for",
			     system.release),
			"install a newer kernel, and reboot");
}

static bool check_capabilities(json_t *findings)
{
	static const struct {
		int bit;
		const char *name;
	} needed[] = { { CAP_NET_ADMIN, "CAP_NET_ADMIN" },
		       { CAP_NET_RAW, "CAP_NET_RAW" },
		       { CAP_SYS_ADMIN, "CAP_SYS_ADMIN" } };
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = { 0 };
	g_autoptr(GString) missing = g_string_new(nullptr);

	syscall(SYS_capget, &header, held);
	for (size_t i = 0; i < G_N_ELEMENTS(needed); i++)
		if (!(held[CAP_TO_INDEX(needed[i].bit)].effective & CAP_TO_MASK(needed[i].bit)))
			g_string_append_printf(missing, "%s%s", missing->len ? ", " : "",
					       needed[i].name);
	if (missing->len)
		set_fix(find(findings, LEVEL_FAULT, "capabilities",
			     "this process lacks %s, so nothing more was checked", missing->str),
			"run it with `sudo`, or give its unit or container these capabilities");
	else
		find(findings, LEVEL_OK, "capabilities", "this process has all that ringlb needs");
	return !missing->len;
}

bool check_system(json_t *findings)
{
	check_kernel(findings);
	return check_capabilities(findings);
}
