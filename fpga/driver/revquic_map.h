/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* Generated from fpga/registers.toml by `make fpga-registers`. Do not edit. */
#ifndef REVQUIC_MAP_H
#define REVQUIC_MAP_H

/* Registers */
#define RQ_REG_MAGIC 0
#define RQ_REG_VERSION 4
#define RQ_REG_SLOTS 8
#define RQ_REG_IDS 0xc
#define RQ_REG_QUEUES 0x10
#define RQ_REG_COMMAND 0x20
#define RQ_REG_STATUS 0x24
#define RQ_REG_ID_LENGTHS 0x28
#define RQ_REG_IRQ_PENDING 0x30
#define RQ_REG_IRQ_ARM 0x34
#define RQ_REG_IRQ_DISARM 0x38
#define RQ_REG_COUNTERS 0x80
#define RQ_REG_ARGS 0x100
#define RQ_REG_HEADS 0x200
#define RQ_REG_TAILS 0x280

/* Commands */
#define RQ_CMD_RESET 1
#define RQ_CMD_INSTALL 2
#define RQ_CMD_UPDATE 3
#define RQ_CMD_RAISE 4
#define RQ_CMD_WIPE 5
#define RQ_CMD_ADD_ID 6
#define RQ_CMD_REMOVE_ID 7
#define RQ_CMD_OPEN_QUEUE 8
#define RQ_CMD_CLOSE_QUEUE 9

/* States of a command */
#define RQ_STATUS_DONE 0
#define RQ_STATUS_BUSY 1
#define RQ_STATUS_EXISTS 2
#define RQ_STATUS_FULL 3
#define RQ_STATUS_INVALID 4

/* Arguments */
#define RQ_ARG_SLOT 0
#define RQ_ARG_QUEUE 4
#define RQ_ARG_REVERSO 8
#define RQ_ARG_COOKIE 0xc
#define RQ_ARG_NUMBER 0x10
#define RQ_ARG_GENERATION 0x18
#define RQ_ARG_ENTRY 0x1c
#define RQ_ARG_HEADER_KEY 0x20
#define RQ_ARG_KEY 0x30
#define RQ_ARG_IV 0x40
#define RQ_ARG_ID_LEN 0x4c
#define RQ_ARG_NEXT_KEY 0x50
#define RQ_ARG_NEXT_IV 0x60
#define RQ_ARG_PORT 0x6c
#define RQ_ARG_ADDRESS 0x70
#define RQ_ARG_ID 0x80
#define RQ_ARG_RING_ORDER 0x94
#define RQ_ARG_RING_BASE 0x98

/* Counters */
#define RQ_COUNT_FRAMES 0
#define RQ_COUNT_OPENED 1
#define RQ_COUNT_OTHER 2
#define RQ_COUNT_UNKNOWN 3
#define RQ_COUNT_FAILED 4
#define RQ_COUNT_NO_ROOM 5
#define RQ_COUNT_BUS_ERRORS 6

/* Descriptor */
#define RQ_DESC_NUMBER 0
#define RQ_DESC_COOKIE 8
#define RQ_DESC_GENERATION 0xc
#define RQ_DESC_SLOT 0x10
#define RQ_DESC_PAYLOAD_LEN 0x12
#define RQ_DESC_HEADER_LEN 0x14
#define RQ_DESC_ECN 0x15
#define RQ_DESC_REMOTE_PORT 0x18
#define RQ_DESC_LOCAL_PORT 0x1a
#define RQ_DESC_REMOTE_ADDRESS 0x20
#define RQ_DESC_LOCAL_ADDRESS 0x30

/* Constants */
#define RQ_DEVICE_MAGIC 0x43495551
#define RQ_DEVICE_VERSION 1
#define RQ_WINDOW_BYTES 0x1000
#define RQ_ARGS_BYTES 0xa0
#define RQ_COUNTER_COUNT 7
#define RQ_HEAD_FAILED 0x10000
#define RQ_ENTRY_BYTES 0x800
#define RQ_DESCRIPTOR_BYTES 0x40
#define RQ_MAX_PACKET 0x7a0

#endif
