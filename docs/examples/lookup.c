/* Reads keys, one a line, and prints each one's backend on a published ring.
 *
 *     cc lookup.c $(pkg-config --cflags --libs ringlb) -o lookup
 */
#include <ringlb.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
	struct ringlb_error error;
	struct ringlb *ring = argc == 2 ? ringlb_open(argv[1], &error) : NULL;
	char key[4096];

	if (!ring) {
		fprintf(stderr, "%s\n", argc == 2 ? error.message : "usage: lookup RING");
		return 1;
	}
	while (fgets(key, sizeof(key), stdin)) {
		size_t size = strcspn(key, "\n");

		if (ringlb_refresh(&ring, &error) < 0)
			fprintf(stderr, "keeping the last ring: %s\n", error.message);

		const struct ringlb_backend *owner = ringlb_lookup(ring, key, size);
		const struct ringlb_backend *previous = ringlb_previous(ring, key, size);

		printf("%s%s%s\n", owner ? owner->address : "none", previous ? ", was " : "",
		       previous ? previous->address : "");
		fflush(stdout);
	}
	ringlb_close(ring);
	return 0;
}
