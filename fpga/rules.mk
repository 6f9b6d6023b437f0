# The FPGA offload engine. docs/fpga.md describes these targets.

.PHONY: fpga-test fpga-system-test fpga-nist-test fpga-synth fpga-driver fpga-registers fpga-lint
WORKSPACES += fpga/sim
CI_TARGETS += fpga-test
FULL_TARGETS += fpga-test fpga-nist-test fpga-system-test
LINT_TARGETS += fpga-lint

FPGA := target/fpga
FPGA_TEST = $(CARGO) test $(call IN,fpga/sim) --test
FPGA_MODEL := $(FPGA)/model/libmodel.a
# The headers that the driver is built against: by default those of the test guest's kernel.
KERNEL_BUILD ?= $(FPGA)/kernel/build

fpga-test: setup $(FPGA_MODEL)
	$(FPGA_TEST) rtl -- --show-output

fpga-nist-test: setup $(FPGA_MODEL) $(FPGA)/nist/gcmDecrypt128.rsp
	$(FPGA_TEST) rtl -- --show-output --ignored

fpga-system-test: setup $(FPGA_MODEL) fpga-driver $(FPGA)/kernel/vmlinuz $(FPGA)/probe
	@$(NEED) qemu-system-x86_64:qemu-system-x86 cpio:cpio
	$(CARGO) build --locked --workspace --all-features --bin revquic-client --bin revquic-server
	fpga/tools/guest.sh $(FPGA)/kernel $(FPGA)/initramfs $(FPGA)/driver/revquic.ko $(FPGA)/probe \
		target/debug/revquic-client target/debug/revquic-server
	$(FPGA_TEST) system -- --nocapture

fpga-synth:
	@$(NEED) python3:python3 yosys:yosys
	python3 fpga/tools/synth.py $(FPGA)/synth

# Links to the sources keep Kbuild's output out of the tree. It also runs sparse.
fpga-driver: $(KERNEL_BUILD)
	@$(NEED) cc:gcc sparse:sparse
	mkdir -p $(FPGA)/driver
	ln -sf "$(CURDIR)"/fpga/driver/* $(FPGA)/driver
	$(MAKE) -C $(KERNEL_BUILD) M="$(CURDIR)/$(FPGA)/driver" W=1 C=1 CF=-Wsparse-error KCFLAGS=-Werror modules

fpga-registers:
	python3 fpga/tools/registers.py

fpga-lint: fpga-driver $(FPGA)/probe
	@$(NEED) python3:python3 verilator:verilator
	python3 fpga/tools/registers.py --check
	verilator --lint-only -Wall -F fpga/rtl/files.f --top-module revquic_offload

$(FPGA_MODEL): fpga/tools/model.sh $(wildcard fpga/rtl/* fpga/sim/model/*)
	@$(NEED) c++:g++ verilator:verilator
	fpga/tools/model.sh $(@D)

# Kbuild's objtool needs libelf, which comes with elfutils.
$(FPGA)/kernel/build:
	@$(NEED) eu-readelf:elfutils
	fpga/tools/kernel.sh headers $(@D)

$(FPGA)/kernel/vmlinuz: | $(FPGA)/kernel/build
	fpga/tools/kernel.sh image $(@D)

$(FPGA)/probe: fpga/sim/guest/probe.c fpga/driver/revquic.h fpga/driver/revquic_map.h
	mkdir -p $(@D)
	$(CC) -O1 -Wall -Wextra -Werror -Ifpga/driver -o $@ $<

# NIST's file, from the Debian package that carries it.
$(FPGA)/nist/gcmDecrypt128.rsp:
	mkdir -p $(@D)
	cd $(@D) && apt-get -qq -o APT::Sandbox::User="$$(id -un)" download python3-cryptography-vectors
	dpkg-deb --fsys-tarfile $(@D)/*.deb | tar --extract --to-stdout --wildcards '*/GCM/$(@F)' >$@
	rm $(@D)/*.deb
