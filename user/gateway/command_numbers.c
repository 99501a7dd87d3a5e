#include "gateway/command_numbers.h"

#include <glib.h>
#include <stdatomic.h>

static const char *_Atomic names[MAX_COMMAND_NUMBERS] = { [OTHER_COMMAND] = "other" };

uint16_t command_number(const char *name)
{
	const char *interned = g_intern_string(name);

	for (unsigned number = OTHER_COMMAND + 1; number < MAX_COMMAND_NUMBERS; number++) {
		const char *found = names[number];

		if ((!found && atomic_compare_exchange_strong(&names[number], &found, interned)) ||
		    found == interned)
			return number;
	}
	return OTHER_COMMAND;
}

const char *command_name(uint16_t number)
{
	return names[number];
}
