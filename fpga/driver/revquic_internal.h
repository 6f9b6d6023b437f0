/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
#ifndef REVQUIC_INTERNAL_H
#define REVQUIC_INTERNAL_H

#include <linux/fs.h>
#include <linux/kref.h>
#include <linux/miscdevice.h>
#include <linux/mutex.h>
#include <linux/poll.h>
#include <linux/rwsem.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

#include "revquic.h"
#include "revquic_map.h"

#define RQ_MAX_QUEUES		32
#define RQ_IDS_PER_SLOT		32
#define RQ_MAX_RING_ORDER	11

struct rq_file;

struct rq_slot {
	struct rq_file *owner;		/* NULL while free */
	unsigned int id_count;
	struct {
		u16 entry;
		u8 len;
	} ids[RQ_IDS_PER_SLOT];
};

struct rq_queue {
	struct rq_file *owner;		/* NULL while free */
	wait_queue_head_t wait;
};

/*
 * Lives until the hardware is removed and the last file is closed.
 * Lock order: presence, rq_file.lock, lock.
 */
struct rq_device {
	struct kref ref;
	struct miscdevice misc;
	char name[24];
	int index;

	/* Held for reading around every use of dev and regs by a file. */
	struct rw_semaphore presence;
	bool gone;
	struct device *dev;
	void __iomem *regs;

	int irq;			/* 0 in polling mode */
	struct task_struct *poller;
	wait_queue_head_t poller_wait;
	unsigned long armed;		/* the queues that somebody waits for */

	/* Guards the command registers and all that follows. */
	struct mutex lock;
	/* A command has hung, so the tables are in doubt and nothing is handed out again. */
	bool failed;
	struct delayed_work wiper;	/* resets a failed device once it answers again */
	u32 slot_count, id_count, queue_count;
	u32 slots_in_use, ids_in_use;
	u32 ids_of_len[RQ_MAX_ID_LEN + 1];
	struct rq_slot *slots;
	u16 *slot_of_id;
	struct rq_queue queues[RQ_MAX_QUEUES];
};

struct rq_file {
	struct rq_device *rq;

	/* Guards all that follows. */
	struct mutex lock;
	void *ring;			/* NULL until RQ_IOC_SETUP */
	dma_addr_t ring_dma;
	u32 entries;
	u32 queue;
	u16 head, tail;			/* the entries between them are the user's */
	bool ring_is_lost;		/* the hardware may still write to it */
};

/* revquic_device.c */
struct rq_device *rq_device_add(struct device *dev, void __iomem *regs, int irq);
void rq_device_remove(struct rq_device *rq);
void rq_device_put(struct rq_device *rq);
bool rq_wants_polling(void);
void rq_arm(struct rq_device *rq, u32 queue);

/* revquic_tables.c: the caller holds rq->lock. */
int rq_reset(struct rq_device *rq);
void rq_wipe_failed(struct work_struct *work);	/* takes the lock itself */
int rq_open_queue(struct rq_device *rq, u32 queue, dma_addr_t base, u32 order);
int rq_close_queue(struct rq_device *rq, u32 queue);
int rq_install(struct rq_file *file, const struct rq_install *arg);
int rq_update(struct rq_file *file, const struct rq_update *arg);
int rq_raise(struct rq_file *file, const struct rq_raise *arg);
int rq_remove(struct rq_file *file, u32 slot);
int rq_add_id(struct rq_file *file, const struct rq_id *arg);
int rq_remove_id(struct rq_file *file, u32 entry);
void rq_remove_all(struct rq_file *file);

/* revquic_ring.c: the caller holds file->lock, or is the file's only user. */
int rq_ring_start(struct rq_file *file, const struct rq_setup *arg);
void rq_ring_unmap(struct rq_file *file, bool has_stopped);
void rq_ring_free(struct rq_file *file);
int rq_ring_sync(struct rq_file *file, u32 consumed);
__poll_t rq_ring_poll(struct rq_file *file);
int rq_ring_mmap(struct rq_file *file, struct vm_area_struct *vma);

/* revquic_file.c */
extern const struct file_operations rq_file_operations;

#endif
