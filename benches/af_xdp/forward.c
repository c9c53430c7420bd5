/*
 * The least that an AF_XDP program can do: it takes every frame from one interface, gives it new Ethernet addresses,
 * and sends it on another. It parses nothing and counts nothing. Both sockets share their frames, so nothing is copied
 * outside the kernel.
 *
 * Usage: forward FRONT BACK NEXT_HOP_MAC OWN_MAC
 */
#include <errno.h>
#include <net/ethernet.h>
#include <netinet/ether.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <xdp/xsk.h>

/* As in Weir. */
enum { BATCH = 64, RECEIVE_RING = 4096, SEND_RING = 2048, FRAME_BYTES = 2048, HUGE_PAGE = 2 << 20 };
/* The fill ring has room for all frames, so one that was sent can always go back. */
enum { FRAMES = RECEIVE_RING };

struct port {
	struct xsk_socket *socket;
	struct xsk_ring_prod fill, send;
	struct xsk_ring_cons received, completed;
};

static void check(int error, const char *what)
{
	if (error) {
		fprintf(stderr, "cannot %s: %s\n", what, strerror(abs(error)));
		exit(1);
	}
}

static void read_mac(const char *text, unsigned char *mac)
{
	const struct ether_addr *read = ether_aton(text);
	check(read ? 0 : EINVAL, "read an Ethernet address");
	memcpy(mac, read, ETH_ALEN);
}

static void take_back_sent(struct port *front, struct port *back)
{
	__u32 from, to, count = xsk_ring_cons__peek(&back->completed, SEND_RING, &from);
	if (count == 0)
		return;
	check(xsk_ring_prod__reserve(&front->fill, count, &to) == count ? 0 : ENOSPC, "refill");
	for (__u32 at = 0; at < count; at++)
		*xsk_ring_prod__fill_addr(&front->fill, to + at) = *xsk_ring_cons__comp_addr(&back->completed, from + at);
	xsk_ring_prod__submit(&front->fill, count);
	xsk_ring_cons__release(&back->completed, count);
}

/* Returns whether there was a frame. */
static int forward(struct port *front, struct port *back, void *frames, const unsigned char *macs)
{
	__u32 from, to, count = xsk_ring_cons__peek(&front->received, BATCH, &from);
	if (count == 0)
		return 0;
	check(xsk_ring_prod__reserve(&back->send, count, &to) == count ? 0 : ENOSPC, "queue frames");
	for (__u32 at = 0; at < count; at++) {
		const struct xdp_desc *frame = xsk_ring_cons__rx_desc(&front->received, from + at);
		memcpy(xsk_umem__get_data(frames, frame->addr), macs, 2 * ETH_ALEN);
		*xsk_ring_prod__tx_desc(&back->send, to + at) = *frame;
	}
	xsk_ring_cons__release(&front->received, count);
	xsk_ring_prod__submit(&back->send, count);
	/* In copy mode a call sends at most 32 frames. */
	while (xsk_prod_nb_free(&back->send, SEND_RING) < SEND_RING) {
		int failed = sendto(xsk_socket__fd(back->socket), NULL, 0, MSG_DONTWAIT, NULL, 0) < 0;
		check(failed && errno != EAGAIN && errno != EBUSY && errno != ENOBUFS ? errno : 0, "send");
	}
	return 1;
}

int main(int count, char **arguments)
{
	check(count == 5 ? 0 : EINVAL, "start without FRONT BACK NEXT_HOP_MAC OWN_MAC");
	unsigned char macs[2 * ETH_ALEN];
	read_mac(arguments[3], macs);
	read_mac(arguments[4], macs + ETH_ALEN);

	void *frames;
	check(posix_memalign(&frames, HUGE_PAGE, FRAMES * FRAME_BYTES), "allocate frames");
	madvise(frames, FRAMES * FRAME_BYTES, MADV_HUGEPAGE);
	struct port front = { 0 }, back = { 0 };
	struct xsk_umem *memory;
	const struct xsk_umem_config rings = { .fill_size = FRAMES, .comp_size = SEND_RING, .frame_size = FRAME_BYTES };
	check(xsk_umem__create(&memory, frames, FRAMES * FRAME_BYTES, &front.fill, &front.completed, &rings),
	      "register frames");
	struct xsk_socket_config options = { .rx_size = RECEIVE_RING, .tx_size = SEND_RING,
					     .bind_flags = XDP_USE_NEED_WAKEUP };
	check(xsk_socket__create_shared(&front.socket, arguments[1], 0, memory, &front.received, NULL, &front.fill,
					&front.completed, &options),
	      "open the front");
	options.libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD;
	check(xsk_socket__create_shared(&back.socket, arguments[2], 0, memory, NULL, &back.send, &back.fill,
					&back.completed, &options),
	      "open the back");

	__u32 first;
	check(xsk_ring_prod__reserve(&front.fill, FRAMES, &first) == FRAMES ? 0 : ENOSPC, "fill");
	for (__u32 frame = 0; frame < FRAMES; frame++)
		*xsk_ring_prod__fill_addr(&front.fill, first + frame) = (__u64)frame * FRAME_BYTES;
	xsk_ring_prod__submit(&front.fill, FRAMES);
	fprintf(stderr, "ready\n");

	for (struct pollfd readable = { xsk_socket__fd(front.socket), POLLIN, 0 };;) {
		int was_busy = forward(&front, &back, frames, macs);
		take_back_sent(&front, &back);
		if (!was_busy)
			poll(&readable, 1, 100);
	}
}
