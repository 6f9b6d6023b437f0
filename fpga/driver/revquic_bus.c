// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The bindings: PCI for cards, and the device tree for Zynq boards. */

#include <linux/mod_devicetable.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/platform_device.h>
#include <linux/version.h>

#include "revquic_internal.h"

/* Not an assigned ID. Give a real card its own, here or through new_id in sysfs. */
#define RQ_PCI_DEVICE_ID 0x5155

/* A removal can follow a shutdown. */
static void rq_detach(struct device *dev)
{
	struct rq_device *rq = dev_get_drvdata(dev);

	dev_set_drvdata(dev, NULL);
	if (rq)
		rq_device_remove(rq);
}

static int rq_pci_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct rq_device *rq;
	int err, irq = 0;

	if (pci_resource_len(pdev, 0) < RQ_WINDOW_BYTES)
		return -ENODEV;
	err = pcim_enable_device(pdev) ?: pcim_iomap_regions(pdev, BIT(0), KBUILD_MODNAME);
	if (err)
		return err;
	if (!rq_wants_polling() && pci_alloc_irq_vectors(pdev, 1, 1, PCI_IRQ_ALL_TYPES) == 1)
		irq = pci_irq_vector(pdev, 0);

	rq = rq_device_add(&pdev->dev, pcim_iomap_table(pdev)[0], irq);
	if (IS_ERR(rq))
		return PTR_ERR(rq);
	pci_set_drvdata(pdev, rq);
	/* Only now, as until its reset the engine may know the rings of an earlier kernel. */
	pci_set_master(pdev);
	return 0;
}

static void rq_pci_remove(struct pci_dev *pdev)
{
	rq_detach(&pdev->dev);
	pci_clear_master(pdev);
}

static const struct pci_device_id rq_pci_ids[] = {
	{ PCI_DEVICE(PCI_VENDOR_ID_XILINX, RQ_PCI_DEVICE_ID) },
	{ }
};
MODULE_DEVICE_TABLE(pci, rq_pci_ids);

static struct pci_driver rq_pci_driver = {
	.name = KBUILD_MODNAME,
	.id_table = rq_pci_ids,
	.probe = rq_pci_probe,
	.remove = rq_pci_remove,
	/* No key and no DMA may outlive this kernel. */
	.shutdown = rq_pci_remove,
};

static int rq_platform_probe(struct platform_device *pdev)
{
	int irq = rq_wants_polling() ? 0 : platform_get_irq_optional(pdev, 0);
	struct resource *window;
	struct rq_device *rq;
	void __iomem *regs;

	if (irq == -EPROBE_DEFER)
		return irq;
	regs = devm_platform_get_and_ioremap_resource(pdev, 0, &window);
	if (IS_ERR(regs))
		return PTR_ERR(regs);
	if (resource_size(window) < RQ_WINDOW_BYTES)
		return -ENODEV;

	rq = rq_device_add(&pdev->dev, regs, max(irq, 0));
	if (IS_ERR(rq))
		return PTR_ERR(rq);
	platform_set_drvdata(pdev, rq);
	return 0;
}

static void rq_platform_stop(struct platform_device *pdev)
{
	rq_detach(&pdev->dev);
}

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 11, 0)
#define rq_platform_remove rq_platform_stop
#else
static int rq_platform_remove(struct platform_device *pdev)
{
	rq_platform_stop(pdev);
	return 0;
}
#endif

static const struct of_device_id rq_of_ids[] = {
	{ .compatible = "revquic,offload-1" },
	{ }
};
MODULE_DEVICE_TABLE(of, rq_of_ids);

static struct platform_driver rq_platform_driver = {
	.driver = {
		.name = KBUILD_MODNAME,
		.of_match_table = rq_of_ids,
	},
	.probe = rq_platform_probe,
	.remove = rq_platform_remove,
	.shutdown = rq_platform_stop,
};

static int __init rq_init(void)
{
	int err = platform_driver_register(&rq_platform_driver);

	if (err || !IS_ENABLED(CONFIG_PCI))
		return err;
	err = pci_register_driver(&rq_pci_driver);
	if (err)
		platform_driver_unregister(&rq_platform_driver);
	return err;
}
module_init(rq_init);

static void __exit rq_exit(void)
{
	if (IS_ENABLED(CONFIG_PCI))
		pci_unregister_driver(&rq_pci_driver);
	platform_driver_unregister(&rq_platform_driver);
}
module_exit(rq_exit);

MODULE_DESCRIPTION("QUIC receive offload engine of revquic");
MODULE_LICENSE("Dual BSD/GPL");
