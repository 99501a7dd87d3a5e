/* Uses libringlb in ways that a test cannot from Python. See test_library.py. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/ringlb.h"

enum { KEYS = 40, THREADS = 4, ALLOCATED = 3 };

static const char key[KEYS] = "/each/prefix/of/this/text/is/a/key.html";
static atomic_bool stopping;

/* Prints the owners of all the keys on a line, for each version that the thread sees. */
static void *follow(void *reference)
{
	struct ringlb *ring = reference;

	for (bool fresh = true; !stopping; fresh = ringlb_refresh(&ring, nullptr)) {
		const struct ringlb_backend *owners[KEYS];

		for (size_t size = 0; size < KEYS; size++)
			owners[size] = ringlb_lookup(ring, key, size);
		/* Meanwhile the other threads may move on, and close their references. */
		usleep(1000);
		if (!fresh)
			continue;
		flockfile(stdout);
		for (size_t size = 0; size < KEYS; size++)
			printf("%s%c", owners[size]->address, size + 1 < KEYS ? ' ' : '\n');
		fflush(stdout);
		funlockfile(stdout);
	}
	ringlb_close(ring);
	return nullptr;
}

/* Until standard input ends. */
static int run_threads(struct ringlb *ring)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], nullptr, follow, ringlb_ref(ring));
	ringlb_close(ring);
	getchar();
	stopping = true;
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], nullptr);
	return 0;
}

static bool forbid_system_calls(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};

	return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
	       !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		      &(struct sock_fprog){ sizeof(rules) / sizeof(*rules), rules });
}

/* The library is linked statically, with --wrap for each function that allocates. */
static bool trapped;

#define TRAP(name, parameters, ...)                                                                \
	void *__real_##name parameters;                                                            \
	void *__wrap_##name parameters                                                             \
	{                                                                                          \
		if (trapped)                                                                       \
			_exit(ALLOCATED);                                                          \
		return __real_##name(__VA_ARGS__);                                                 \
	}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
TRAP(malloc, (size_t size), size)
TRAP(calloc, (size_t count, size_t size), count, size)
TRAP(realloc, (void *memory, size_t size), memory, size)
TRAP(aligned_alloc, (size_t alignment, size_t size), alignment, size)
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* `extra` is a deed that must be caught, which shows that the traps work. */
static int run_trapped(struct ringlb *ring, const char *extra)
{
	const struct ringlb_backend *choices[3];
	size_t previous = 0;

	trapped = true;
	if (!forbid_system_calls())
		return 1;
	for (size_t size = 0; size < KEYS; size++) {
		if (ringlb_choices(ring, key, size, choices, 3) != 3 ||
		    ringlb_lookup(ring, key, size) != choices[0])
			_exit(1);
		previous += ringlb_previous(ring, key, size) != nullptr;
	}
	if (!strcmp(extra, "allocate"))
		ringlb_build(RINGLB_KETAMA, 1, &(struct ringlb_server){ "a", 1 }, 1, nullptr);
	if (!strcmp(extra, "call"))
		getppid();
	_exit(!previous);
}

/* Reads past the end of a file that is no ring. */
static int run_bus_error(void)
{
	const volatile char *bytes =
		mmap(nullptr, 1, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);

	return *bytes;
}

int main(int argc, char **argv)
{
	struct ringlb *ring = argc > 2 ? ringlb_open(argv[1], nullptr) : nullptr;

	if (!ring)
		return 2;
	if (!strcmp(argv[2], "threads"))
		return run_threads(ring);
	return strcmp(argv[2], "bus-error") ? run_trapped(ring, argv[2]) : run_bus_error();
}
