#include "backends/nat_resets.h"

#include <arpa/inet.h>
#include <net/ethernet.h>

#include "dataplane/sender.h"
#include "health/packet.h"
#include "nat_entry.h"

static struct segment segment_of(const struct flow *flow, uint8_t flags, uint32_t sequence)
{
	return (struct segment){ { flow->source, ntohs(flow->source_port) },
				 { flow->destination, ntohs(flow->destination_port) },
				 IPPROTO_TCP,
				 flags,
				 sequence };
}

/* A reset counts only at the exact sequence number, which the entry does not have for this side. So
 * the client gets a SYN, which it answers with that number (RFC 5961), and XDP answers that with
 * the reset. */
static void reset_client(struct backends *backends, const struct root *root,
			 const struct entry *entry)
{
	const struct interface *interface = &root->interfaces[entry->interface % INTERFACE_SLOTS];
	uint16_t type = htons(entry->flow.ipv6 ? ETHERTYPE_IPV6 : ETHERTYPE_IP);
	const uint16_t tagged[] = { htons(ETHERTYPE_VLAN), entry->last_hop.vlan, type };
	size_t header = 2 * ETH_ALEN + (entry->last_hop.vlan ? sizeof(tagged) : sizeof(type));
	uint8_t frame[2 * ETH_ALEN + sizeof(tagged) + PACKET_BYTES];
	struct flow back;

	flow_reverse(&back, &entry->flow);

	struct segment syn = segment_of(&back, TH_SYN, 0);

	memcpy(frame, entry->last_hop.mac, ETH_ALEN);
	memcpy(frame + ETH_ALEN, interface->mac, ETH_ALEN);
	memcpy(frame + 2 * ETH_ALEN, entry->last_hop.vlan ? tagged : &type, header - 2 * ETH_ALEN);
	sender_send_frame(backends->sender, interface->ifindex, frame,
			  header + packet_build(&syn, frame + header), nullptr);
}

/* A backend that has missed some of the client's data ignores the reset. If the port is still the
 * entry's, an old segment follows: the backend answers it, and XDP resets it at the right number.
 */
static void reset_backend(struct backends *backends, const struct root *root,
			  const struct entry *entry)
{
	const struct backend_state *backend = backends->by_id[entry->state.backend];
	uint8_t packet[PACKET_BYTES];
	struct flow inside;

	if (!backend || !backend->hop ||
	    (backend->hop->state != HOP_READY && backend->hop->state != HOP_LOCAL))
		return;
	translate_flow(&inside, &entry->flow, &root->backends[backend->id], entry->source,
		       &root->nat.sources[entry->source], entry->port);

	const struct segment segments[] = { segment_of(&inside, TH_RST, entry->ack),
					    segment_of(&inside, TH_ACK, entry->ack - (1U << 30)) };
	size_t count = entry_reset(entry->state.flags) ? G_N_ELEMENTS(segments) : 1;

	for (size_t i = 0; i < count; i++)
		prober_send(backends->prober, backend->hop->vrf, packet,
			    packet_build(&segments[i], packet), nullptr);
}

void nat_send_resets(struct backends *backends, const struct entry *entry)
{
	const struct root *root = backends->interfaces->dataplane->root;
	uint32_t sides =
		entry_reset(entry->state.flags) ? entry->state.flags : ENTRY_BOTH_UNCONFIRMED;

	if (sides & ENTRY_CLIENT_UNCONFIRMED)
		reset_client(backends, root, entry);
	if (sides & ENTRY_BACKEND_UNCONFIRMED)
		reset_backend(backends, root, entry);
}
