#include "verify.h"

#include <netinet/ip.h>

static bool header_is_sound(const uint8_t *header)
{
	uint16_t words[sizeof(struct iphdr) / 2];
	uint32_t sum = 0;

	memcpy(words, header, sizeof(words));
	for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
		sum += words[i];
	return sum && sum % 0xffff == 0;
}

static bool is_tunnel(const uint8_t *header, size_t carried)
{
	struct iphdr ip;

	memcpy(&ip, header, sizeof(ip));
	return ip.version == 4 && ip.protocol == IPPROTO_IPIP &&
	       ntohs(ip.tot_len) == sizeof(ip) + carried && header_is_sound(header);
}

static uint16_t checksum_of(const struct frame *template, struct marks marks)
{
	struct frame frame = *template;
	uint16_t checksum;

	stamp(frame.bytes, frame.places, marks);
	memcpy(&checksum, frame.bytes + frame.places.checksum, sizeof(checksum));
	return checksum;
}

const char *sample_fault(const struct sample *sample, enum change change,
			 const struct frame *template, struct marks sent, struct marks marks)
{
	struct places at = template->places;
	uint8_t wanted[HEAD_BYTES], got[HEAD_BYTES];
	size_t ttl = ETH_HLEN + offsetof(struct iphdr, ttl);

	if (memcmp(sample->bytes, change == CHANGE_NOTHING ? NEAR_MAC : FAR_MAC, ETH_ALEN))
		return "went to the wrong MAC address";
	if (change == CHANGE_TUNNEL && !is_tunnel(sample->bytes + ETH_HLEN, HEAD_BYTES - ETH_HLEN))
		return "has no sound IPIP header";
	memcpy(got, sample->bytes + (change == CHANGE_TUNNEL ? TUNNEL_BYTES : 0), HEAD_BYTES);
	memcpy(wanted, template->bytes, HEAD_BYTES);
	stamp(wanted, at, marks);
	/* In UDP a checksum of 0 means none, and stays so. A sum of zero is written as 0xffff. */
	uint16_t checksum =
		checksum_of(template, sent) ? checksum_of(template, marks) ?: 0xffff : 0;

	if (!header_is_sound(got + ETH_HLEN) || memcmp(got + at.checksum, &checksum, 2) != 0)
		return "has a wrong checksum";
	memcpy(got + at.ip_checksum, wanted + at.ip_checksum, 2);
	memcpy(got + at.checksum, wanted + at.checksum, 2);
	got[ttl] += got[ttl] < wanted[ttl];
	return memcmp(got + ETH_HLEN, wanted + ETH_HLEN, HEAD_BYTES - ETH_HLEN)
		       ? "has wrong addresses, ports or contents"
		       : nullptr;
}

struct marks sample_marks(const struct sample *sample, struct places at)
{
	struct marks marks;

	memcpy(&marks.source, sample->bytes + at.source, 4);
	memcpy(&marks.target, sample->bytes + at.target, 4);
	memcpy(&marks.source_port, sample->bytes + at.ports, 2);
	memcpy(&marks.target_port, sample->bytes + at.ports + 2, 2);
	memcpy(&marks.key, sample->bytes + at.key, 4);
	return marks;
}
