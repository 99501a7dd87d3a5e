/*
 * libxdp's dispatcher lets several XDP programs share an interface. This does with it what libxdp
 * has no call for. Functions return 0 or an errno value, and `old` is what the interface runs now,
 * or nullptr. Each replacement is atomic, and fails if the interface no longer runs `old`.
 */
#pragma once

#include <xdp/libxdp.h>

/*
 * Whether the dispatcher can hold ringlb's programs. Some kernels cannot run it at all. Those from
 * 6.12 on keep a program that resizes packets out of the dispatcher of a libxdp before 1.5.5.
 */
bool dispatcher_is_usable(void);

/* Loads a program for the dispatcher, and attaches it nowhere. */
int dispatcher_load(struct xdp_program *program);

/* Replaces `old` with a loaded XDP program, and unpins `old` if it is a dispatcher. */
int dispatcher_swap(int ifindex, const struct xdp_multiprog *old, const struct xdp_program *program,
		    enum xdp_attach_mode mode);

/* Replaces `old` with a new dispatcher. libxdp itself answers EBUSY when asked to change a program
 * that runs alone, or the dispatcher of an older libxdp. */
int dispatcher_rebuild(int ifindex, const struct xdp_multiprog *old, struct xdp_program **programs,
		       size_t count);
