#include "gateway/facade.h"

#include "gateway/request.h"

/* The address that this client reached, which it can reach again. */
static struct endpoint own_endpoint(const struct client *client)
{
	return stream_endpoint(&client->stream, false);
}

bool handle_role(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	put_raw(client_reply(client), "*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n");
	return true;
}

bool handle_cluster_info(struct client *client, const struct command_spec *spec,
			 struct redis_call *call)
{
	put_report(client_reply(client),
		   "cluster_state:ok\r\ncluster_slots_assigned:16384\r\ncluster_slots_ok:16384\r\n"
		   "cluster_slots_pfail:0\r\ncluster_slots_fail:0\r\ncluster_known_nodes:1\r\n"
		   "cluster_size:1\r\ncluster_current_epoch:1\r\ncluster_my_epoch:1\r\n",
		   client->login->resp3);
	return true;
}

bool handle_cluster_myid(struct client *client, const struct command_spec *spec,
			 struct redis_call *call)
{
	put_string(client_reply(client), client->worker->shared->id);
	return true;
}

bool handle_cluster_nodes(struct client *client, const struct command_spec *spec,
			  struct redis_call *call)
{
	struct endpoint at = own_endpoint(client);
	g_autofree char *line = g_strdup_printf(
		"%s %s:%u@%u myself,master - 0 0 1 connected 0-%d\n", client->worker->shared->id,
		show_address(&at.address).text, at.port, at.port, SLOT_COUNT - 1);

	put_report(client_reply(client), line, client->login->resp3);
	return true;
}

static void put_all_slots(struct buffer *out)
{
	put_header(out, ':', 0);
	put_header(out, ':', SLOT_COUNT - 1);
}

bool handle_cluster_slots(struct client *client, const struct command_spec *spec,
			  struct redis_call *call)
{
	struct endpoint at = own_endpoint(client);
	struct buffer *out = client_reply(client);

	put_raw(out, "*1\r\n*3\r\n");
	put_all_slots(out);
	put_header(out, '*', 4);
	put_string(out, show_address(&at.address).text);
	put_header(out, ':', at.port);
	put_string(out, client->worker->shared->id);
	put_map(out, 0, client->login->resp3);
	return true;
}

bool handle_cluster_shards(struct client *client, const struct command_spec *spec,
			   struct redis_call *call)
{
	struct endpoint at = own_endpoint(client);
	struct buffer *out = client_reply(client);

	put_header(out, '*', 1);
	put_map(out, 2, client->login->resp3);
	put_string(out, "slots");
	put_header(out, '*', 2);
	put_all_slots(out);
	put_string(out, "nodes");
	put_header(out, '*', 1);
	put_map(out, 7, client->login->resp3);
	put_field(out, "id", client->worker->shared->id);
	put_number_field(out, "port", at.port);
	put_field(out, "ip", show_address(&at.address).text);
	put_field(out, "endpoint", show_address(&at.address).text);
	put_field(out, "role", "master");
	put_number_field(out, "replication-offset", 0);
	put_field(out, "health", "online");
	return true;
}
