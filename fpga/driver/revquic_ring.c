// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * A file's ring. The hardware writes straight into the pages that the user has
 * mapped, and the driver never reads them.
 *
 * They are ordinary pages under a streaming mapping rather than coherent
 * memory, so that they can stay in the user's address space when the device is
 * removed.
 */

#include <linux/dma-mapping.h>
#include <linux/io.h>
#include <linux/mm.h>
#include <linux/version.h>

#include "revquic_internal.h"

static size_t rq_ring_bytes(const struct rq_file *file)
{
	return PAGE_ALIGN((size_t)file->entries * RQ_ENTRY_BYTES);
}

int rq_ring_start(struct rq_file *file, const struct rq_setup *arg)
{
	struct rq_device *rq = file->rq;
	u32 queue = 0;
	int err;

	if (arg->abi_version != RQ_ABI_VERSION)
		return -EPROTO;
	if (arg->ring_order > RQ_MAX_RING_ORDER)
		return -EINVAL;
	if (file->ring)
		return -EALREADY;

	file->entries = BIT(arg->ring_order);
	file->ring = alloc_pages_exact(rq_ring_bytes(file),
				       GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);
	if (!file->ring)
		return -ENOMEM;
	file->ring_dma = dma_map_single_attrs(rq->dev, file->ring, rq_ring_bytes(file),
					      DMA_FROM_DEVICE, DMA_ATTR_NO_WARN);
	if (dma_mapping_error(rq->dev, file->ring_dma)) {
		rq_ring_free(file);
		return -ENOMEM;
	}

	mutex_lock(&rq->lock);
	while (queue < rq->queue_count && rq->queues[queue].owner)
		queue++;
	if (rq->failed)
		err = -EIO;
	else if (queue == rq->queue_count)
		err = -EBUSY;
	else
		err = rq_open_queue(rq, queue, file->ring_dma, arg->ring_order);
	if (!err) {
		rq->queues[queue].owner = file;
		file->queue = queue;
	}
	mutex_unlock(&rq->lock);

	if (err) {
		/* Even if the queue opens late, no slot will ever lead to it. */
		rq_ring_unmap(file, true);
		rq_ring_free(file);
	}
	return err;
}

/* Memory that the hardware may still write to is leaked, which is the lesser evil. */
void rq_ring_unmap(struct rq_file *file, bool has_stopped)
{
	struct device *dev = file->rq->dev;

	file->ring_is_lost = !has_stopped;
	if (has_stopped)
		dma_unmap_single(dev, file->ring_dma, rq_ring_bytes(file), DMA_FROM_DEVICE);
	else
		dev_err(dev, "queue %u did not stop, so its ring is not freed\n", file->queue);
}

void rq_ring_free(struct rq_file *file)
{
	if (file->ring && !file->ring_is_lost)
		free_pages_exact(file->ring, rq_ring_bytes(file));
	file->ring = NULL;
}

/* Passes the entries in [from, to) between the hardware and the processor. */
static void rq_ring_hand_over(struct rq_file *file, u16 from, u16 to, bool to_device)
{
	struct device *dev = file->rq->dev;

	while (from != to) {
		u32 first = from & (file->entries - 1);
		u32 count = min_t(u32, (u16)(to - from), file->entries - first);
		dma_addr_t start = file->ring_dma + first * RQ_ENTRY_BYTES;
		size_t len = count * RQ_ENTRY_BYTES;

		if (to_device)
			dma_sync_single_for_device(dev, start, len, DMA_FROM_DEVICE);
		else
			dma_sync_single_for_cpu(dev, start, len, DMA_FROM_DEVICE);
		from += count;
	}
}

/* The count of entries written, or an error if there will never be another for the user. */
static int rq_ring_read_head(struct rq_file *file)
{
	u32 word = readl(file->rq->regs + RQ_REG_HEADS + 4 * file->queue);
	u16 head = word, waiting = head - file->tail;

	/* A device that has dropped off the bus reads as all ones. */
	if (word & ~(RQ_HEAD_FAILED | U16_MAX) || waiting > file->entries ||
	    waiting < (u16)(file->head - file->tail))
		return -EIO;
	if (waiting)
		return head;
	if (word & RQ_HEAD_FAILED || READ_ONCE(file->rq->failed))
		return -EIO;
	/* The interrupt is a level, so an entry that came since the read is not missed. */
	rq_arm(file->rq, file->queue);
	return head;
}

int rq_ring_sync(struct rq_file *file, u32 consumed)
{
	int head;

	if (consumed > U16_MAX || (u16)(consumed - file->tail) > (u16)(file->head - file->tail))
		return -EINVAL;
	if (consumed != file->tail) {
		rq_ring_hand_over(file, file->tail, consumed, true);
		file->tail = consumed;
		writel(consumed, file->rq->regs + RQ_REG_TAILS + 4 * file->queue);
	}
	head = rq_ring_read_head(file);
	if (head >= 0) {
		rq_ring_hand_over(file, file->head, head, false);
		file->head = head;
	}
	return head;
}

__poll_t rq_ring_poll(struct rq_file *file)
{
	int head = rq_ring_read_head(file);

	if (head < 0)
		return EPOLLERR;
	return head == file->tail ? 0 : EPOLLIN | EPOLLRDNORM;
}

int rq_ring_mmap(struct rq_file *file, struct vm_area_struct *vma)
{
	size_t len = vma->vm_end - vma->vm_start, at;
	int err = 0;

	if (vma->vm_pgoff || len != rq_ring_bytes(file))
		return -EINVAL;
	if (vma->vm_flags & (VM_WRITE | VM_EXEC))
		return -EACCES;
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 3, 0)
	vm_flags_mod(vma, VM_DONTEXPAND | VM_DONTCOPY | VM_DONTDUMP, VM_MAYWRITE | VM_MAYEXEC);
#else
	vma->vm_flags |= VM_DONTEXPAND | VM_DONTCOPY | VM_DONTDUMP;
	vma->vm_flags &= ~(VM_MAYWRITE | VM_MAYEXEC);
#endif
	for (at = 0; at < len && !err; at += PAGE_SIZE)
		err = vm_insert_page(vma, vma->vm_start + at, virt_to_page(file->ring + at));
	return err;
}
