/* Valkey 9.1 never checks the slots of MSETEX's keys, and stores them on whichever node it reaches.
 * During a reshard that loses the write. So a spec with COMMAND_UNROUTED is sent inside a script
 * that declares the keys, which gets MOVED and ASK like any other command. */
#pragma once

#include "gateway/catalog.h"

#define MSETEX_SCRIPT "$4\r\nEVAL\r\n$41\r\nreturn redis.pcall('MSETEX',unpack(ARGV))\r\n"

/* Lua cannot unpack more, so a larger command goes as it is. */
enum { MAX_SCRIPTED_KEYS = 3900 };

/* Passes the whole call on to `next`, as that script. */
bool msetex_as_script(struct client *client, const struct command_spec *spec,
		      struct redis_call *call, handler *next);
