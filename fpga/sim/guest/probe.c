// SPDX-License-Identifier: BSD-2-Clause
/* Uses the character device through its header, in the guest. The argument names a check. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "revquic.h"
#include "revquic_map.h"

#define ORDER 2
#define RING_BYTES (RQ_ENTRY_BYTES << ORDER)
#define PATIENCE_MS 120000

#define CHECK(condition) check(condition, __LINE__, #condition)
#define FAILS(call, error) CHECK((long)(call) == -1 && errno == (error))

static void check(int holds, int line, const char *text)
{
	if (!holds) {
		printf("probe.c:%d: %s (errno: %m)\n", line, text);
		exit(1);
	}
}

/* The host knows these, and seals packets for them. */
static const struct rq_install known_keys = {
	.cookie = 77,
	.header_key = "probe header key",
	.keys = { .key = { "probe packet key", "probe second key" },
		  .iv = { "probe iv one", "probe iv two" } },
};

static struct rq_id known_id(int slot)
{
	return (struct rq_id){
		.slot = slot, .len = 5, .id = "probe", .local_port = 7000,
		.local_address = { [10] = 0xff, 0xff, 192, 0, 2, 1 },
	};
}

static int open_device(void)
{
	int fd = open("/dev/revquic0", O_RDWR);

	CHECK(fd >= 0);
	return fd;
}

static int set_up(int fd, __u32 version, __u32 order)
{
	return ioctl(fd, RQ_IOC_SETUP, &(struct rq_setup){ version, order });
}

static int open_queue(void)
{
	int fd = open_device();

	CHECK(set_up(fd, RQ_ABI_VERSION, ORDER) == 0);
	return fd;
}

static int call(int fd, unsigned long request, __u32 word)
{
	return ioctl(fd, request, &word);
}

static void *map(int fd, size_t len, int protection)
{
	return mmap(NULL, len, protection, MAP_SHARED, fd, 0);
}

static int events(int fd, int timeout)
{
	struct pollfd wait = { .fd = fd, .events = POLLIN };

	CHECK(poll(&wait, 1, timeout) >= 0);
	return wait.revents;
}

static struct rq_caps caps(int fd)
{
	struct rq_caps caps;

	CHECK(ioctl(fd, RQ_IOC_CAPS, &caps) == 0);
	return caps;
}

static struct rq_counters counters(int fd)
{
	struct rq_counters counters;

	CHECK(ioctl(fd, RQ_IOC_COUNTERS, &counters) == 0);
	return counters;
}

static int install_known(int fd)
{
	int slot = ioctl(fd, RQ_IOC_INSTALL, &known_keys);
	struct rq_id id = known_id(slot);

	CHECK(slot >= 0 && ioctl(fd, RQ_IOC_ADD_ID, &id) >= 0);
	return slot;
}

static void bad_arguments(void)
{
	int fd = open_device(), slot;
	struct rq_install install = known_keys;
	struct rq_id id;
	void *ring;

	CHECK(caps(fd).abi_version == RQ_ABI_VERSION && caps(fd).slots >= 256);
	CHECK(caps(fd).features & RQ_FEATURE_POLLING);
	FAILS(ioctl(fd, RQ_IOC_INSTALL, &known_keys), ENXIO);
	FAILS(map(fd, RING_BYTES, PROT_READ), ENXIO);
	CHECK(events(fd, 0) == POLLERR);
	FAILS(set_up(fd, RQ_ABI_VERSION + 1, ORDER), EPROTO);
	FAILS(set_up(fd, RQ_ABI_VERSION, caps(fd).max_ring_order + 1), EINVAL);
	CHECK(set_up(fd, RQ_ABI_VERSION, ORDER) == 0);
	FAILS(set_up(fd, RQ_ABI_VERSION, ORDER), EALREADY);

	FAILS(call(fd, _IOW(RQ_IOC_TYPE, 99, __u32), 0), ENOTTY);
	FAILS(call(fd, _IOW(RQ_IOC_TYPE, _IOC_NR(RQ_IOC_INSTALL), __u32), 0), ENOTTY);
	FAILS(ioctl(fd, RQ_IOC_INSTALL, NULL), EFAULT);
	FAILS(ioctl(fd, RQ_IOC_CAPS, NULL), EFAULT);
	FAILS(read(fd, &id, sizeof(id)), EINVAL);
	FAILS(map(fd, 2 * RING_BYTES, PROT_READ), EINVAL);
	FAILS(map(fd, RING_BYTES, PROT_READ | PROT_WRITE), EACCES);
	ring = map(fd, RING_BYTES, PROT_READ);
	CHECK(ring != MAP_FAILED);
	FAILS(mprotect(ring, RING_BYTES, PROT_WRITE), EACCES);
	FAILS(call(fd, RQ_IOC_SYNC, 1), EINVAL);

	install.flags = 2;
	FAILS(ioctl(fd, RQ_IOC_INSTALL, &install), EINVAL);
	install = (struct rq_install){ .reserved = 1 };
	FAILS(ioctl(fd, RQ_IOC_INSTALL, &install), EINVAL);
	install = (struct rq_install){ .expected_number = -1 };
	FAILS(ioctl(fd, RQ_IOC_INSTALL, &install), EINVAL);

	slot = install_known(fd);
	id = known_id(slot);
	FAILS(ioctl(fd, RQ_IOC_ADD_ID, &id), EEXIST);
	id.len = RQ_MAX_ID_LEN + 1;
	FAILS(ioctl(fd, RQ_IOC_ADD_ID, &id), EINVAL);
	FAILS(ioctl(fd, RQ_IOC_RAISE, &((struct rq_raise){ -1, slot, 0 })), EINVAL);
	FAILS(call(fd, RQ_IOC_REMOVE, -1), ENOENT);
	FAILS(call(fd, RQ_IOC_REMOVE_ID, -1), ENOENT);
	CHECK(call(fd, RQ_IOC_REMOVE, slot) == 0);
	FAILS(call(fd, RQ_IOC_REMOVE, slot), ENOENT);
	CHECK(counters(fd).slots_in_use == 0 && counters(fd).ids_in_use == 0);
}

static void limits(void)
{
	int fd = open_queue(), spare = open_device(), entry = -1;
	struct rq_caps limit = caps(fd);
	struct rq_id id = known_id(0);
	unsigned int i;

	for (i = 0; i < limit.slots; i++)
		CHECK(ioctl(fd, RQ_IOC_INSTALL, &known_keys) >= 0);
	FAILS(ioctl(fd, RQ_IOC_INSTALL, &known_keys), ENOSPC);
	for (i = 0; i < limit.ids_per_slot; i++, id.local_port++) {
		id.len = i % (RQ_MAX_ID_LEN + 1);
		entry = ioctl(fd, RQ_IOC_ADD_ID, &id);
		CHECK(entry >= 0);
	}
	FAILS(ioctl(fd, RQ_IOC_ADD_ID, &id), ENOSPC);
	CHECK(call(fd, RQ_IOC_REMOVE_ID, entry) == 0 && ioctl(fd, RQ_IOC_ADD_ID, &id) >= 0);
	for (i = 1; i < limit.queues; i++)
		open_queue();
	FAILS(set_up(spare, RQ_ABI_VERSION, ORDER), EBUSY);

	close(fd);
	CHECK(counters(spare).slots_in_use == 0 && counters(spare).ids_in_use == 0);
	CHECK(set_up(spare, RQ_ABI_VERSION, ORDER) == 0);
}

/* Prints the packet number and the payload length of each entry, until that length is 4. */
static void receive(void)
{
	int fd = open_queue(), slot = install_known(fd), head;
	const char *ring = map(fd, RING_BYTES, PROT_READ);
	struct rq_update update = { slot, known_keys.keys };
	__u16 tail = 0, len;
	__u64 number;

	update.keys.generation = 1;
	CHECK(ring != MAP_FAILED && ioctl(fd, RQ_IOC_UPDATE, &update) == 0);
	CHECK(ioctl(fd, RQ_IOC_RAISE, &((struct rq_raise){ 1ull << 40, slot, 0 })) == 0);
	CHECK(events(fd, 0) == 0);
	puts("listening");
	fflush(stdout);
	for (;;) {
		head = call(fd, RQ_IOC_SYNC, tail);
		CHECK(head >= 0);
		if (head == tail)
			CHECK(events(fd, PATIENCE_MS) & POLLIN);
		for (; tail != head; tail++) {
			const char *entry = ring + (tail % (1 << ORDER)) * RQ_ENTRY_BYTES;

			memcpy(&number, entry + RQ_DESC_NUMBER, sizeof(number));
			memcpy(&len, entry + RQ_DESC_PAYLOAD_LEN, sizeof(len));
			printf("%llx:%u ", number, len);
			if (len == 4)
				return;
		}
	}
}

/* Runs while another process has a connection in the device. */
static void strangers(void)
{
	int fd = open_queue();
	const char *ring = map(fd, RING_BYTES, PROT_READ);
	struct rq_counters before = counters(fd);
	struct rq_caps limit = caps(fd);
	__u32 i;

	CHECK(ring != MAP_FAILED && before.slots_in_use == 1 && before.ids_in_use > 0);
	for (i = 0; i < limit.slots; i++) {
		struct rq_id id = known_id(i);

		FAILS(ioctl(fd, RQ_IOC_UPDATE, &(struct rq_update){ .slot = i }), ENOENT);
		FAILS(ioctl(fd, RQ_IOC_RAISE, &((struct rq_raise){ 1ull << 50, i, 0 })), ENOENT);
		FAILS(ioctl(fd, RQ_IOC_ADD_ID, &id), ENOENT);
		FAILS(call(fd, RQ_IOC_REMOVE, i), ENOENT);
	}
	for (i = 0; i < limit.ids; i++)
		FAILS(call(fd, RQ_IOC_REMOVE_ID, i), ENOENT);
	CHECK(counters(fd).slots_in_use == 1 && counters(fd).ids_in_use == before.ids_in_use);

	puts("listening");
	fflush(stdout);
	for (i = 0; counters(fd).frames[RQ_COUNT_OPENED] < before.frames[RQ_COUNT_OPENED] + 100; i++)
		CHECK(i < PATIENCE_MS / 100 && events(fd, 100) == 0);
	for (i = 0; i < RING_BYTES; i++)
		CHECK(ring[i] == 0);
}

/* Has a child run `unbind`, and waits in poll() meanwhile. */
static void removal(const char *unbind)
{
	int fd = open_queue(), unused = open_device(), status;
	const volatile char *ring = map(fd, RING_BYTES, PROT_READ);

	CHECK(ring != MAP_FAILED);
	install_known(fd);
	if (fork() == 0) {
		sleep(1);
		exit(system(unbind) != 0);
	}
	CHECK(events(fd, PATIENCE_MS) == (POLLERR | POLLHUP));
	CHECK(wait(&status) > 0 && status == 0);
	FAILS(call(fd, RQ_IOC_SYNC, 0), ENODEV);
	FAILS(ioctl(fd, RQ_IOC_INSTALL, &known_keys), ENODEV);
	FAILS(set_up(unused, RQ_ABI_VERSION, ORDER), ENODEV);
	FAILS(map(fd, RING_BYTES, PROT_READ), ENODEV);
	FAILS(open("/dev/revquic0", O_RDWR), ENOENT);
	CHECK(ring[0] == 0 && ring[RING_BYTES - 1] == 0);
}

static void unused(void)
{
	struct rq_counters now = counters(open_device());

	CHECK(now.slots_in_use == 0 && now.ids_in_use == 0);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} checks[] = {
		{ "bad-arguments", bad_arguments }, { "limits", limits }, { "receive", receive },
		{ "strangers", strangers }, { "unused", unused },
	};
	size_t i;

	if (argc == 3 && !strcmp(argv[1], "removal")) {
		removal(argv[2]);
		return 0;
	}
	for (i = 0; argc == 2 && i < sizeof(checks) / sizeof(*checks); i++) {
		if (!strcmp(argv[1], checks[i].name)) {
			checks[i].run();
			return 0;
		}
	}
	return 2;
}
