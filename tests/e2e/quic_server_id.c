/* Makes ngtcp2's example server put $QUIC_ID into its connection IDs, as a server with QUIC-LB
 * does. It is preloaded, and tells them from other random bytes by their length. */
#include <dlfcn.h>
#include <stdlib.h>

enum { CONNECTION_ID_BYTES = 18 };

int gnutls_rnd(int level, void *data, size_t size)
{
	typeof(gnutls_rnd) *real = dlsym(RTLD_NEXT, "gnutls_rnd");
	const char *digits = getenv("QUIC_ID");
	int result = real(level, data, size);

	for (size_t i = 0; size == CONNECTION_ID_BYTES && digits && digits[2 * i]; i++)
		((unsigned char *)data)[1 + i] =
			strtoul((char[]){ digits[2 * i], digits[2 * i + 1], 0 }, nullptr, 16);
	return result;
}
