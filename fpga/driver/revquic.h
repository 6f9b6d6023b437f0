/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR BSD-2-Clause */
/*
 * The interface of /dev/revquicN. docs/fpga-interface.md describes the calls,
 * their errors and the format of a ring entry.
 *
 * Numbers are in host order. Addresses are IPv6 ones, with IPv4 mapped into
 * them. Reserved fields must be zero.
 */
#ifndef REVQUIC_H
#define REVQUIC_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define RQ_ABI_VERSION 1

#define RQ_MAX_ID_LEN 20

#define RQ_FEATURE_AES_128_GCM	(1 << 0)
#define RQ_FEATURE_REVERSO	(1 << 1)
#define RQ_FEATURE_POLLING	(1 << 2)	/* no interrupt is in use */

struct rq_caps {
	__u32 abi_version;
	__u32 device_version;
	__u32 features;
	__u32 slots;
	__u32 ids;
	__u32 ids_per_slot;
	__u32 queues;
	__u32 max_packet;
	__u32 entry_bytes;
	__u32 max_ring_order;
};

/* The device's counters, for all its users, by their indices in the register map. */
struct rq_counters {
	__u64 frames[14];
	__u64 slots_in_use;
	__u64 ids_in_use;
};

struct rq_setup {
	__u32 abi_version;
	__u32 ring_order;	/* 2^order entries */
};

/* The key in use, and the one that follows it. */
struct rq_keys {
	__u32 generation;
	__u8 key[2][16];
	__u8 iv[2][12];
};

#define RQ_INSTALL_REVERSO (1 << 0)

struct rq_install {
	__u64 expected_number;
	__u32 cookie;
	__u32 flags;
	__u8 header_key[16];
	struct rq_keys keys;
	__u32 reserved;
};

struct rq_update {
	__u32 slot;
	struct rq_keys keys;
};

struct rq_raise {
	__u64 expected_number;
	__u32 slot;
	__u32 reserved;
};

/* The remote address and port count only for an empty ID. */
struct rq_id {
	__u32 slot;
	__u32 len;
	__u8 id[RQ_MAX_ID_LEN];
	__u16 local_port;
	__u16 remote_port;
	__u8 local_address[16];
	__u8 remote_address[16];
};

#define RQ_IOC_TYPE 0xd7

#define RQ_IOC_CAPS		_IOR(RQ_IOC_TYPE, 0, struct rq_caps)
#define RQ_IOC_COUNTERS		_IOR(RQ_IOC_TYPE, 1, struct rq_counters)
/* Starts this file's ring. The calls below it, mmap() and poll() need that. */
#define RQ_IOC_SETUP		_IOW(RQ_IOC_TYPE, 2, struct rq_setup)
/* Returns the slot. */
#define RQ_IOC_INSTALL		_IOW(RQ_IOC_TYPE, 3, struct rq_install)
#define RQ_IOC_UPDATE		_IOW(RQ_IOC_TYPE, 4, struct rq_update)
#define RQ_IOC_RAISE		_IOW(RQ_IOC_TYPE, 5, struct rq_raise)
/* Takes a slot, and removes its IDs too. */
#define RQ_IOC_REMOVE		_IOW(RQ_IOC_TYPE, 6, __u32)
/* Returns the number by which to remove the ID. */
#define RQ_IOC_ADD_ID		_IOW(RQ_IOC_TYPE, 7, struct rq_id)
#define RQ_IOC_REMOVE_ID	_IOW(RQ_IOC_TYPE, 8, __u32)
/* Takes the count of entries consumed, and returns that of entries written, modulo 2^16. */
#define RQ_IOC_SYNC		_IOW(RQ_IOC_TYPE, 9, __u32)

#endif
