/* The bytes that the gateway holds for one client, wherever they are. */
#pragma once

#include "gateway/client.h"

size_t client_memory(const struct client *client);
