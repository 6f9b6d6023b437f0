// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* A device's life on whatever bus, and waking the files that wait for packets. */

#include <linux/delay.h>
#include <linux/dma-mapping.h>
#include <linux/idr.h>
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "revquic_internal.h"

#define RQ_DEFAULT_POLL_US	100
#define RQ_MAX_POLL_US		100000
/* So that hardware whose bits are stuck cannot hold a processor. */
#define RQ_MAX_IRQ_ROUNDS	64

static unsigned int poll_us;
module_param(poll_us, uint, 0444);
MODULE_PARM_DESC(poll_us, "Use no interrupt, and poll at this interval in microseconds");

static DEFINE_IDA(rq_indices);

bool rq_wants_polling(void)
{
	return poll_us;
}

void rq_arm(struct rq_device *rq, u32 queue)
{
	writel(BIT(queue), rq->regs + RQ_REG_IRQ_ARM);
	if (!test_and_set_bit(queue, &rq->armed) && !rq->irq)
		wake_up(&rq->poller_wait);
}

/*
 * Disarms the queues that have news, and then wakes their users. In that
 * order, one that armed its queue in between looks again and arms it again.
 */
static bool rq_wake_pending(struct rq_device *rq)
{
	unsigned long pending = readl(rq->regs + RQ_REG_IRQ_PENDING);
	unsigned int queue;

	if (!pending)
		return false;
	writel(pending, rq->regs + RQ_REG_IRQ_DISARM);
	for_each_set_bit(queue, &pending, rq->queue_count) {
		clear_bit(queue, &rq->armed);
		wake_up_interruptible(&rq->queues[queue].wait);
	}
	return true;
}

/* A bridge sends an MSI when the line rises, so the line must be seen low before returning. */
static irqreturn_t rq_interrupt(int irq, void *data)
{
	unsigned int rounds = 0;

	while (rounds < RQ_MAX_IRQ_ROUNDS && rq_wake_pending(data))
		rounds++;
	return IRQ_RETVAL(rounds);
}

static int rq_poller(void *data)
{
	unsigned int interval = min_t(unsigned int, poll_us ?: RQ_DEFAULT_POLL_US, RQ_MAX_POLL_US);
	struct rq_device *rq = data;

	while (!kthread_should_stop()) {
		wait_event_idle(rq->poller_wait, READ_ONCE(rq->armed) || kthread_should_stop());
		usleep_range_state(interval, interval + interval / 4, TASK_IDLE);
		rq_wake_pending(rq);
	}
	return 0;
}

static int rq_start_waking(struct rq_device *rq)
{
	if (rq->irq)
		return request_irq(rq->irq, rq_interrupt, IRQF_SHARED, rq->name, rq);
	rq->poller = kthread_run(rq_poller, rq, "%s", rq->name);
	return PTR_ERR_OR_ZERO(rq->poller);
}

static void rq_stop_waking(struct rq_device *rq)
{
	if (rq->irq)
		free_irq(rq->irq, rq);
	else
		kthread_stop(rq->poller);
}

static int rq_identify(struct rq_device *rq)
{
	u32 version;

	if (readl(rq->regs + RQ_REG_MAGIC) != RQ_DEVICE_MAGIC)
		return dev_err_probe(rq->dev, -ENODEV, "not a revquic offload engine\n");
	version = readl(rq->regs + RQ_REG_VERSION);
	if (version != RQ_DEVICE_VERSION)
		return dev_err_probe(rq->dev, -ENODEV, "version %u is not supported\n", version);

	rq->slot_count = readl(rq->regs + RQ_REG_SLOTS);
	rq->id_count = readl(rq->regs + RQ_REG_IDS);
	rq->queue_count = readl(rq->regs + RQ_REG_QUEUES);
	if (!rq->slot_count || rq->slot_count > BIT(16) ||
	    !rq->id_count || rq->id_count > BIT(16) ||
	    !rq->queue_count || rq->queue_count > RQ_MAX_QUEUES)
		return dev_err_probe(rq->dev, -ENODEV, "the sizes of its tables make no sense\n");

	rq->slots = kvcalloc(rq->slot_count, sizeof(*rq->slots), GFP_KERNEL);
	rq->slot_of_id = kvcalloc(rq->id_count, sizeof(*rq->slot_of_id), GFP_KERNEL);
	return rq->slots && rq->slot_of_id ? 0 : -ENOMEM;
}

static void rq_device_free(struct kref *ref)
{
	struct rq_device *rq = container_of(ref, struct rq_device, ref);

	cancel_delayed_work_sync(&rq->wiper);
	kvfree(rq->slots);
	kvfree(rq->slot_of_id);
	kfree(rq);
}

void rq_device_put(struct rq_device *rq)
{
	kref_put(&rq->ref, rq_device_free);
}

/* Without an interrupt, irq is 0. */
struct rq_device *rq_device_add(struct device *dev, void __iomem *regs, int irq)
{
	struct rq_device *rq = kzalloc(sizeof(*rq), GFP_KERNEL);
	unsigned int queue;
	int err;

	if (!rq)
		return ERR_PTR(-ENOMEM);
	kref_init(&rq->ref);
	init_rwsem(&rq->presence);
	mutex_init(&rq->lock);
	INIT_DELAYED_WORK(&rq->wiper, rq_wipe_failed);
	init_waitqueue_head(&rq->poller_wait);
	for (queue = 0; queue < RQ_MAX_QUEUES; queue++)
		init_waitqueue_head(&rq->queues[queue].wait);
	rq->dev = dev;
	rq->regs = regs;
	rq->irq = irq;

	err = rq_identify(rq) ?: dma_set_mask_and_coherent(dev, DMA_BIT_MASK(64)) ?: rq_reset(rq);
	if (err)
		goto put;

	rq->index = ida_alloc(&rq_indices, GFP_KERNEL);
	if (rq->index < 0) {
		err = rq->index;
		goto put;
	}
	snprintf(rq->name, sizeof(rq->name), "revquic%d", rq->index);
	err = rq_start_waking(rq);
	if (err)
		goto free_index;

	rq->misc.minor = MISC_DYNAMIC_MINOR;
	rq->misc.name = rq->name;
	rq->misc.fops = &rq_file_operations;
	rq->misc.parent = dev;
	rq->misc.mode = 0600;
	err = misc_register(&rq->misc);
	if (err)
		goto stop_waking;

	dev_info(dev, "%s: %u slots, %u IDs, %u queues, %s\n", rq->name, rq->slot_count,
		 rq->id_count, rq->queue_count, irq ? "interrupts" : "polling");
	return rq;

stop_waking:
	rq_stop_waking(rq);
free_index:
	ida_free(&rq_indices, rq->index);
put:
	rq_device_put(rq);
	return ERR_PTR(err);
}

/* Files may stay open. From now on their calls fail, and their rings stand still. */
void rq_device_remove(struct rq_device *rq)
{
	unsigned int queue;
	bool has_stopped;

	misc_deregister(&rq->misc);

	down_write(&rq->presence);
	rq->gone = true;
	has_stopped = !rq_reset(rq) || readl(rq->regs + RQ_REG_MAGIC) == U32_MAX;
	rq_stop_waking(rq);
	for (queue = 0; queue < rq->queue_count; queue++) {
		if (rq->queues[queue].owner)
			rq_ring_unmap(rq->queues[queue].owner, has_stopped);
		wake_up_interruptible_all(&rq->queues[queue].wait);
	}
	up_write(&rq->presence);

	ida_free(&rq_indices, rq->index);
	rq_device_put(rq);
}
