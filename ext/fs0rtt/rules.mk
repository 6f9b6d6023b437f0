# Forward-secure 0-RTT. docs/fs0rtt.md describes the figures.

FUZZ_WORKSPACES += ext/fs0rtt/fuzz
WORKSPACES += ext/fs0rtt/fuzz

.PHONY: fs0rtt-figures

FIGURES ?= table instructions failures load memory
fs0rtt-figures: setup
	@$(NEED) valgrind:valgrind gdb:gdb
	$(CARGO) build --locked --release --package revquic-apps --bin revquic-server \
		--package revquic-fs0rtt --example paper
	target/release/examples/paper target/release/revquic-server $(FIGURES)
