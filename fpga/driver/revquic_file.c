// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The file operations of /dev/revquicN. */

#include <linux/io.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "revquic_internal.h"

union rq_argument {
	struct rq_caps caps;
	struct rq_counters counters;
	struct rq_setup setup;
	struct rq_install install;
	struct rq_update update;
	struct rq_raise raise;
	struct rq_id id;
	u32 word;
};

static int rq_open(struct inode *inode, struct file *filp)
{
	/* misc_deregister() waits for this function, so the device is still there. */
	struct rq_device *rq = container_of(filp->private_data, struct rq_device, misc);
	struct rq_file *file = kzalloc(sizeof(*file), GFP_KERNEL_ACCOUNT);

	if (!file)
		return -ENOMEM;
	kref_get(&rq->ref);
	file->rq = rq;
	mutex_init(&file->lock);
	filp->private_data = file;
	return nonseekable_open(inode, filp);
}

static int rq_release(struct inode *inode, struct file *filp)
{
	struct rq_file *file = filp->private_data;
	struct rq_device *rq = file->rq;

	down_read(&rq->presence);
	if (!rq->gone && file->ring) {
		mutex_lock(&rq->lock);
		rq_remove_all(file);
		rq_ring_unmap(file, !rq_close_queue(rq, file->queue));
		writel(BIT(file->queue), rq->regs + RQ_REG_IRQ_DISARM);
		clear_bit(file->queue, &rq->armed);
		rq->queues[file->queue].owner = NULL;
		mutex_unlock(&rq->lock);
	}
	up_read(&rq->presence);

	rq_ring_free(file);
	kfree(file);
	rq_device_put(rq);
	return 0;
}

static int rq_caps(struct rq_device *rq, struct rq_caps *caps)
{
	*caps = (struct rq_caps){
		.abi_version = RQ_ABI_VERSION,
		.device_version = RQ_DEVICE_VERSION,
		.features = RQ_FEATURE_AES_128_GCM | RQ_FEATURE_REVERSO |
			    (rq->irq ? 0 : RQ_FEATURE_POLLING),
		.slots = rq->slot_count,
		.ids = rq->id_count,
		.ids_per_slot = RQ_IDS_PER_SLOT,
		.queues = rq->queue_count,
		.max_packet = RQ_MAX_PACKET,
		.entry_bytes = RQ_ENTRY_BYTES,
		.max_ring_order = RQ_MAX_RING_ORDER,
	};
	return 0;
}

static int rq_counters(struct rq_device *rq, struct rq_counters *counters)
{
	unsigned int i;

	BUILD_BUG_ON(ARRAY_SIZE(counters->frames) < RQ_COUNTER_COUNT);
	for (i = 0; i < RQ_COUNTER_COUNT; i++) {
		void __iomem *reg = rq->regs + RQ_REG_COUNTERS + 8 * i;
		u32 before = readl(reg + 4), low = readl(reg), high = readl(reg + 4);

		/* If the low word wrapped meanwhile, it was zero at that moment. */
		counters->frames[i] = (u64)high << 32 | (high == before ? low : 0);
	}
	counters->slots_in_use = READ_ONCE(rq->slots_in_use);
	counters->ids_in_use = READ_ONCE(rq->ids_in_use);
	return 0;
}

static int rq_change_tables(struct rq_file *file, unsigned int cmd, const union rq_argument *arg)
{
	switch (cmd) {
	case RQ_IOC_INSTALL:
		return rq_install(file, &arg->install);
	case RQ_IOC_UPDATE:
		return rq_update(file, &arg->update);
	case RQ_IOC_RAISE:
		return rq_raise(file, &arg->raise);
	case RQ_IOC_REMOVE:
		return rq_remove(file, arg->word);
	case RQ_IOC_ADD_ID:
		return rq_add_id(file, &arg->id);
	case RQ_IOC_REMOVE_ID:
		return rq_remove_id(file, arg->word);
	default:
		return -ENOTTY;
	}
}

static int rq_call(struct rq_file *file, unsigned int cmd, union rq_argument *arg)
{
	struct rq_device *rq = file->rq;
	int result;

	if (rq->gone)
		return -ENODEV;
	if (cmd == RQ_IOC_CAPS)
		return rq_caps(rq, &arg->caps);
	if (cmd == RQ_IOC_COUNTERS)
		return rq_counters(rq, &arg->counters);
	if (cmd == RQ_IOC_SETUP)
		return rq_ring_start(file, &arg->setup);
	if (!file->ring)
		return -ENXIO;
	if (cmd == RQ_IOC_SYNC)
		return rq_ring_sync(file, arg->word);

	mutex_lock(&rq->lock);
	result = rq_change_tables(file, cmd, arg);
	mutex_unlock(&rq->lock);
	return result;
}

static void rq_enter(struct rq_file *file)
{
	down_read(&file->rq->presence);
	mutex_lock(&file->lock);
}

static void rq_leave(struct rq_file *file)
{
	mutex_unlock(&file->lock);
	up_read(&file->rq->presence);
}

/* User memory is touched under no lock, as a fault takes the one that mmap() holds. */
static long rq_ioctl(struct file *filp, unsigned int cmd, unsigned long pointer)
{
	struct rq_file *file = filp->private_data;
	void __user *user = (void __user *)pointer;
	size_t size = _IOC_SIZE(cmd);
	union rq_argument arg;
	int result = -EFAULT;

	if (_IOC_TYPE(cmd) != RQ_IOC_TYPE || size > sizeof(arg))
		return -ENOTTY;
	memset(&arg, 0, sizeof(arg));
	if (!(_IOC_DIR(cmd) & _IOC_WRITE) || !copy_from_user(&arg, user, size)) {
		rq_enter(file);
		result = rq_call(file, cmd, &arg);
		rq_leave(file);
	}
	if (result >= 0 && _IOC_DIR(cmd) & _IOC_READ && copy_to_user(user, &arg, size))
		result = -EFAULT;
	memzero_explicit(&arg, sizeof(arg));
	return result;
}

static __poll_t rq_poll(struct file *filp, poll_table *table)
{
	struct rq_file *file = filp->private_data;
	struct rq_device *rq = file->rq;
	__poll_t events = EPOLLERR;

	rq_enter(file);
	if (rq->gone) {
		events |= EPOLLHUP;
	} else if (file->ring) {
		poll_wait(filp, &rq->queues[file->queue].wait, table);
		events = rq_ring_poll(file);
	}
	rq_leave(file);
	return events;
}

static int rq_mmap(struct file *filp, struct vm_area_struct *vma)
{
	struct rq_file *file = filp->private_data;
	int err;

	rq_enter(file);
	if (file->rq->gone)
		err = -ENODEV;
	else
		err = file->ring ? rq_ring_mmap(file, vma) : -ENXIO;
	rq_leave(file);
	return err;
}

const struct file_operations rq_file_operations = {
	.owner = THIS_MODULE,
	.open = rq_open,
	.release = rq_release,
	.unlocked_ioctl = rq_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.poll = rq_poll,
	.mmap = rq_mmap,
};
