/* nginx's headers, which must come before the C library's. */
#pragma once

#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_http.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* A loop over an ngx_queue_t, whose body may remove `link`. */
#define EACH_QUEUED(link, queue)                                                                   \
	for (ngx_queue_t *link = (queue)->next, *link##_next = link->next; link != (queue);        \
	     link = link##_next, link##_next = link->next)
