#include "cli/redis_advice.h"

#include <stdio.h>
#include <string.h>

enum { PAGE_WIDTH = 80 };

/* A line breaks at a space, but not inside a `command`. */
void print_advice(const char *text)
{
	for (const char *lead = "- "; *text; lead = "  ") {
		size_t length = strlen(text), fits = 0;
		bool quoted = false;

		for (size_t i = 0; i <= length && (i <= PAGE_WIDTH - strlen(lead) || !fits); i++) {
			quoted ^= text[i] == '`';
			fits = i == length || (text[i] == ' ' && !quoted) ? i : fits;
		}
		printf("%s%.*s\n", lead, (int)fits, text);
		text += fits + (fits < length);
	}
}
