/* How `redis keys` and `redis hot` show their advice. */
#pragma once

/* As one item of a list, wrapped to the page. */
void print_advice(const char *text);
