# WebAssembly plugins. docs/plugins.md describes them.

WORKSPACES += ext/plugins/wasm

.PHONY: plugins plugin-interop plugin-figures

test test-slow: plugins

CI_TARGETS += plugin-interop
FULL_TARGETS += plugin-interop
plugin-interop: setup plugins peers-debian
	NGTCP2=$(CURDIR)/$(PEERS)/bin $(CARGO) test --locked --workspace --all-features --test ngtcp2

plugins:
	ext/plugins/build.sh ext/plugins/wasm target/plugins

PLUGIN_FIGURES ?= table3 table4 figure3 figure5 figure6
plugin-figures: setup plugins
	$(CARGO) run --locked --release --package revquic-plugins --example core_quic -- $(PLUGIN_FIGURES)
