#include "lib/mapping.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

/* The signal handler reads this list without the lock, so entries are reused and never freed. */
static struct file_mapping *_Atomic mappings;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction earlier_action;

static bool blank_out(const void *address)
{
	for (struct file_mapping *mapping = mappings; mapping; mapping = mapping->next) {
		void *bytes = mapping->bytes;
		size_t size = mapping->size;

		if (bytes && (uintptr_t)address - (uintptr_t)bytes < size &&
		    bytes == mapping->bytes)
			return mmap(bytes, size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS,
				    -1, 0) != MAP_FAILED;
	}
	return false;
}

/* Any other SIGBUS does what it would have done without us. */
static void on_bus_error(int number, siginfo_t *info, void *context)
{
	bool is_fault = info->si_code > 0;
	int code = errno;

	if (is_fault && blank_out(info->si_addr)) {
		errno = code;
	} else if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
		if (is_fault || earlier_action.sa_handler == SIG_DFL) {
			signal(number, SIG_DFL);
			raise(number);
		}
	} else if (earlier_action.sa_flags & SA_SIGINFO) {
		earlier_action.sa_sigaction(number, info, context);
	} else {
		earlier_action.sa_handler(number);
	}
}

/* The code of the handler is about to be unloaded. */
[[gnu::destructor]] static void remove_handler(void)
{
	struct sigaction action;

	if (mappings && !sigaction(SIGBUS, nullptr, &action) && action.sa_sigaction == on_bus_error)
		sigaction(SIGBUS, &earlier_action, nullptr);
}

static struct file_mapping *vacant_entry(void)
{
	struct file_mapping *mapping = mappings;

	while (mapping && mapping->bytes)
		mapping = mapping->next;
	if (mapping || !(mapping = calloc(1, sizeof(*mapping))))
		return mapping;
	if (!mappings)
		sigaction(SIGBUS,
			  &(struct sigaction){ .sa_sigaction = on_bus_error,
					       .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART },
			  &earlier_action);
	mapping->next = mappings;
	mappings = mapping;
	return mapping;
}

struct file_mapping *file_map(int fd, size_t size)
{
	void *bytes = mmap(nullptr, size, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);

	if (bytes == MAP_FAILED)
		return nullptr;
	pthread_mutex_lock(&lock);

	struct file_mapping *mapping = vacant_entry();

	if (mapping) {
		mapping->size = size;
		mapping->bytes = bytes;
	} else {
		munmap(bytes, size);
	}
	pthread_mutex_unlock(&lock);
	return mapping;
}

void file_unmap(struct file_mapping *mapping)
{
	if (!mapping)
		return;

	size_t size = mapping->size;

	munmap(atomic_exchange(&mapping->bytes, nullptr), size);
}
