// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The hardware's commands, and who owns which slot and ID. */

#include <linux/bitfield.h>
#include <linux/device.h>
#include <linux/io.h>
#include <linux/iopoll.h>
#include <linux/nospec.h>

#include "revquic_internal.h"

#define RQ_STATE		GENMASK(2, 0)
#define RQ_ADDED_ENTRY		GENMASK(31, 16)
#define RQ_MAX_NUMBER		BIT_ULL(62)

/* A command waits for a few packets at most, so only a hung bus takes this long. */
#define RQ_TIMEOUT_US		USEC_PER_SEC
#define RQ_SPINS		16

static void rq_arg(struct rq_device *rq, unsigned int arg, u32 value)
{
	writel(value, rq->regs + RQ_REG_ARGS + arg);
}

static void rq_arg64(struct rq_device *rq, unsigned int arg, u64 value)
{
	rq_arg(rq, arg, lower_32_bits(value));
	rq_arg(rq, arg + 4, upper_32_bits(value));
}

static void rq_arg_bytes(struct rq_device *rq, unsigned int arg, const u8 *bytes, size_t len)
{
	size_t i;

	for (i = 0; i < len; i += 4)
		rq_arg(rq, arg + i, bytes[i] | bytes[i + 1] << 8 | bytes[i + 2] << 16 |
				    (u32)bytes[i + 3] << 24);
}

static void rq_arg_keys(struct rq_device *rq, const struct rq_keys *keys)
{
	rq_arg(rq, RQ_ARG_GENERATION, keys->generation);
	rq_arg_bytes(rq, RQ_ARG_KEY, keys->key[0], sizeof(keys->key[0]));
	rq_arg_bytes(rq, RQ_ARG_IV, keys->iv[0], sizeof(keys->iv[0]));
	rq_arg_bytes(rq, RQ_ARG_NEXT_KEY, keys->key[1], sizeof(keys->key[1]));
	rq_arg_bytes(rq, RQ_ARG_NEXT_IV, keys->iv[1], sizeof(keys->iv[1]));
}

/* Returns the status register once no command runs, or still busy after the timeout. */
static u32 rq_wait(struct rq_device *rq)
{
	void __iomem *reg = rq->regs + RQ_REG_STATUS;
	unsigned int spins;
	u32 status;

	/* Most commands are done within microseconds, which is not worth a sleep. */
	for (spins = 0; spins < RQ_SPINS; spins++) {
		status = readl(reg);
		if (FIELD_GET(RQ_STATE, status) != RQ_STATUS_BUSY)
			return status;
	}
	readl_poll_timeout(reg, status, FIELD_GET(RQ_STATE, status) != RQ_STATUS_BUSY,
			   20, RQ_TIMEOUT_US);
	return status;
}

/* Sends every reader to software. Their keys can go only when the hardware listens again. */
static int rq_fail(struct rq_device *rq)
{
	unsigned int queue;

	if (rq->failed)
		return -EIO;
	WRITE_ONCE(rq->failed, true);
	for (queue = 0; queue < rq->queue_count; queue++)
		wake_up_interruptible_all(&rq->queues[queue].wait);
	queue_delayed_work(system_long_wq, &rq->wiper, HZ);
	return -EIO;
}

/* Runs a command whose arguments are written. Returns the entry of ADD_ID, 0, or an error. */
static int rq_run(struct rq_device *rq, u32 command)
{
	u32 status;

	writel(command, rq->regs + RQ_REG_COMMAND);
	status = rq_wait(rq);
	switch (FIELD_GET(RQ_STATE, status)) {
	case RQ_STATUS_DONE:
		return command == RQ_CMD_ADD_ID ? FIELD_GET(RQ_ADDED_ENTRY, status) : 0;
	case RQ_STATUS_EXISTS:
		return -EEXIST;
	case RQ_STATUS_FULL:
		return -ENOSPC;
	default:
		/* Arguments were checked, so even INVALID is the hardware's fault. */
		dev_err(rq->dev, "command %u failed with status %#x\n", command, status);
		return rq_fail(rq);
	}
}

/*
 * Whether arguments can be written. Removals are tried even after a failure,
 * but not while the command that hung would swallow them.
 */
static bool rq_is_listening(struct rq_device *rq)
{
	return !rq->failed ||
	       FIELD_GET(RQ_STATE, readl(rq->regs + RQ_REG_STATUS)) != RQ_STATUS_BUSY;
}

static int rq_run_on(struct rq_device *rq, u32 command, unsigned int arg, u32 value)
{
	if (!rq_is_listening(rq))
		return -EIO;
	rq_arg(rq, arg, value);
	return rq_run(rq, command);
}

int rq_reset(struct rq_device *rq)
{
	unsigned int arg;

	if (FIELD_GET(RQ_STATE, rq_wait(rq)) == RQ_STATUS_BUSY)
		return -EIO;
	/* An earlier kernel may have left half a command behind. */
	for (arg = 0; arg < RQ_ARGS_BYTES; arg += 4)
		rq_arg(rq, arg, 0);
	writel(0, rq->regs + RQ_REG_ID_LENGTHS);
	writel(U32_MAX, rq->regs + RQ_REG_IRQ_DISARM);
	return rq_run(rq, RQ_CMD_RESET);
}

void rq_wipe_failed(struct work_struct *work)
{
	struct rq_device *rq = container_of(work, struct rq_device, wiper.work);

	down_read(&rq->presence);
	mutex_lock(&rq->lock);
	if (!rq->gone && (!rq_is_listening(rq) || rq_reset(rq)))
		queue_delayed_work(system_long_wq, &rq->wiper, HZ);
	mutex_unlock(&rq->lock);
	up_read(&rq->presence);
}

int rq_open_queue(struct rq_device *rq, u32 queue, dma_addr_t base, u32 order)
{
	rq_arg64(rq, RQ_ARG_RING_BASE, base);
	rq_arg(rq, RQ_ARG_RING_ORDER, order);
	return rq_run_on(rq, RQ_CMD_OPEN_QUEUE, RQ_ARG_QUEUE, queue);
}

int rq_close_queue(struct rq_device *rq, u32 queue)
{
	return rq_run_on(rq, RQ_CMD_CLOSE_QUEUE, RQ_ARG_QUEUE, queue);
}

/* Another file's slot looks just like a free one. */
static struct rq_slot *rq_own_slot(struct rq_file *file, u32 index)
{
	struct rq_device *rq = file->rq;
	struct rq_slot *slot;

	if (index >= rq->slot_count)
		return NULL;
	slot = &rq->slots[array_index_nospec(index, rq->slot_count)];
	return slot->owner == file ? slot : NULL;
}

int rq_install(struct rq_file *file, const struct rq_install *arg)
{
	struct rq_device *rq = file->rq;
	u32 index = 0;

	if (arg->flags & ~RQ_INSTALL_REVERSO || arg->reserved ||
	    arg->expected_number > RQ_MAX_NUMBER)
		return -EINVAL;
	if (rq->failed)
		return -EIO;
	if (rq->slots_in_use == rq->slot_count)
		return -ENOSPC;
	while (rq->slots[index].owner)
		index++;

	/* A command that hangs may still finish, so the slot is the file's either way. */
	rq->slots[index].owner = file;
	rq->slots_in_use++;

	rq_arg(rq, RQ_ARG_SLOT, index);
	rq_arg(rq, RQ_ARG_QUEUE, file->queue);
	rq_arg(rq, RQ_ARG_REVERSO, !!(arg->flags & RQ_INSTALL_REVERSO));
	rq_arg(rq, RQ_ARG_COOKIE, arg->cookie);
	rq_arg64(rq, RQ_ARG_NUMBER, arg->expected_number);
	rq_arg_bytes(rq, RQ_ARG_HEADER_KEY, arg->header_key, sizeof(arg->header_key));
	rq_arg_keys(rq, &arg->keys);
	return rq_run(rq, RQ_CMD_INSTALL) ?: (int)index;
}

int rq_update(struct rq_file *file, const struct rq_update *arg)
{
	struct rq_device *rq = file->rq;

	if (!rq_own_slot(file, arg->slot))
		return -ENOENT;
	if (rq->failed)
		return -EIO;
	rq_arg_keys(rq, &arg->keys);
	return rq_run_on(rq, RQ_CMD_UPDATE, RQ_ARG_SLOT, arg->slot);
}

int rq_raise(struct rq_file *file, const struct rq_raise *arg)
{
	struct rq_device *rq = file->rq;

	if (arg->reserved || arg->expected_number > RQ_MAX_NUMBER)
		return -EINVAL;
	if (!rq_own_slot(file, arg->slot))
		return -ENOENT;
	if (rq->failed)
		return -EIO;
	rq_arg64(rq, RQ_ARG_NUMBER, arg->expected_number);
	return rq_run_on(rq, RQ_CMD_RAISE, RQ_ARG_SLOT, arg->slot);
}

/* Each length that the hardware tries costs it time, so it is told only those in use. */
static void rq_count_id(struct rq_device *rq, u32 len, int change)
{
	u32 lengths = 0, i;

	rq->ids_in_use += change;
	rq->ids_of_len[len] += change;
	for (i = 0; i <= RQ_MAX_ID_LEN; i++)
		if (rq->ids_of_len[i])
			lengths |= BIT(i);
	writel(lengths, rq->regs + RQ_REG_ID_LENGTHS);
}

int rq_add_id(struct rq_file *file, const struct rq_id *arg)
{
	struct rq_slot *slot = rq_own_slot(file, arg->slot);
	struct rq_device *rq = file->rq;
	int entry;

	if (arg->len > RQ_MAX_ID_LEN || !arg->local_port)
		return -EINVAL;
	if (!slot)
		return -ENOENT;
	if (rq->failed)
		return -EIO;
	if (slot->id_count == RQ_IDS_PER_SLOT)
		return -ENOSPC;

	rq_arg(rq, RQ_ARG_ID_LEN, arg->len);
	rq_arg(rq, RQ_ARG_PORT, arg->local_port);
	rq_arg_bytes(rq, RQ_ARG_ADDRESS, arg->local_address, sizeof(arg->local_address));
	if (arg->len) {
		rq_arg_bytes(rq, RQ_ARG_ID, arg->id, sizeof(arg->id));
	} else {
		rq_arg_bytes(rq, RQ_ARG_ID, arg->remote_address, sizeof(arg->remote_address));
		rq_arg(rq, RQ_ARG_ID + sizeof(arg->remote_address), arg->remote_port);
	}
	entry = rq_run_on(rq, RQ_CMD_ADD_ID, RQ_ARG_SLOT, arg->slot);
	if (entry < 0)
		return entry;
	if (entry >= rq->id_count)
		return rq_fail(rq);

	rq->slot_of_id[entry] = arg->slot;
	slot->ids[slot->id_count].entry = entry;
	slot->ids[slot->id_count++].len = arg->len;
	rq_count_id(rq, arg->len, 1);
	return entry;
}

static int rq_drop_id(struct rq_device *rq, struct rq_slot *slot, unsigned int i)
{
	int err = rq_run_on(rq, RQ_CMD_REMOVE_ID, RQ_ARG_ENTRY, slot->ids[i].entry);

	if (err)
		return err;
	rq_count_id(rq, slot->ids[i].len, -1);
	slot->ids[i] = slot->ids[--slot->id_count];
	return 0;
}

int rq_remove_id(struct rq_file *file, u32 entry)
{
	struct rq_device *rq = file->rq;
	struct rq_slot *slot;
	unsigned int i;

	if (entry >= rq->id_count)
		return -ENOENT;
	/* slot_of_id may be stale; the slot's own list decides. */
	slot = rq_own_slot(file, rq->slot_of_id[array_index_nospec(entry, rq->id_count)]);
	for (i = 0; slot && i < slot->id_count; i++)
		if (slot->ids[i].entry == entry)
			return rq_drop_id(rq, slot, i);
	return -ENOENT;
}

int rq_remove(struct rq_file *file, u32 index)
{
	struct rq_slot *slot = rq_own_slot(file, index);
	struct rq_device *rq = file->rq;
	int err;

	if (!slot)
		return -ENOENT;
	/* The keys go first: with that the slot is dead, whatever still leads to it. */
	err = rq_run_on(rq, RQ_CMD_WIPE, RQ_ARG_SLOT, index);
	while (!err && slot->id_count)
		err = rq_drop_id(rq, slot, 0);
	if (err)
		return err;
	slot->owner = NULL;
	rq->slots_in_use--;
	return 0;
}

void rq_remove_all(struct rq_file *file)
{
	struct rq_device *rq = file->rq;
	u32 index;

	for (index = 0; index < rq->slot_count; index++) {
		if (rq->slots[index].owner != file || !rq_remove(file, index))
			continue;
		dev_err_ratelimited(rq->dev, "cannot wipe slot %u\n", index);
		/* The device has failed by now, so the slot is not handed out again. */
		rq->slots[index].owner = NULL;
	}
}
