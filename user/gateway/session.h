/* Commands about the client's own connection. Its state stays in the gateway. */
#pragma once

#include "gateway/catalog.h"

handler handle_auth, handle_hello, handle_quit, handle_reset;
handler handle_ok, handle_ping, handle_echo, handle_select;
handler handle_client_id, handle_client_getname, handle_client_setname, handle_client_setinfo;

bool hello_has_auth(const struct redis_call *call);
/* Asks the nodes whether a client without a password may go on. Like a handler that has to wait, it
 * returns false. */
bool session_ask_admission(struct client *client);
