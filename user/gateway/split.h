/* MGET, MSET, DEL, SUNION and the like over any slots: one command for each slot, one write for
 * each node, and the replies merged in the client's order. */
#pragma once

#include "gateway/catalog.h"

handler handle_split;
