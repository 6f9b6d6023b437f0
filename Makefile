# Every target does its own set-up, and keeps what it builds or unpacks under target/.
# docs/testing.md describes them.

CARGO ?= cargo
TARGET := $(CURDIR)/target
VENV := target/venv
PYTHON := $(VENV)/bin/python
PEERS := target/peers
NEED := tools/need.sh
# Workspaces of their own keep rival stacks and the fuzzer out of a user's build.
FUZZ_WORKSPACES := $(patsubst %/Cargo.toml,%,$(wildcard fuzz/Cargo.toml h3/fuzz/Cargo.toml))
WORKSPACES := . $(patsubst %/Cargo.toml,%,$(wildcard benches/Cargo.toml)) $(FUZZ_WORKSPACES)
export CARGO

# Cargo would build BoringSSL once per profile and workspace. Build it once, unless given one.
ifndef BORING_BSSL_PATH
BORINGSSL := target/boringssl-$(shell sed -n '/^name = "boring-sys"/{n;s/.*"\(.*\)"/\1/p;}' Cargo.lock)
export BORING_BSSL_PATH := $(CURDIR)/$(BORINGSSL)
endif

.NOTPARALLEL:
.DELETE_ON_ERROR:
.PHONY: build demo test setup toolchain peers-debian clean

build: setup
	$(CARGO) build --locked --release --package revquic-apps --bin revquic-client --bin revquic-server

demo: build
	@tools/demo.sh target/release

test: setup
	$(CARGO) test --locked --workspace --all-features

clean:
	rm -rf $(addsuffix /target,$(WORKSPACES))

# Set-up

setup: toolchain $(BORINGSSL)

toolchain:
	@command -v $(CARGO) >/dev/null || { echo "Please install Rust first, with rustup." >&2; exit 1; }
	@$(NEED) cc:gcc c++:g++ cmake:cmake git:git libclang:libclang-dev

target/boringssl-%: | toolchain
	@tools/boringssl.sh "$(CURDIR)/$@"

$(VENV)/ready: interop/requirements.txt
	@$(NEED) python3:python3 venv:python3-venv
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

peers-debian: $(PEERS)/bin/nginx

$(PEERS)/bin/nginx: tools/debian-peers.sh
	tools/debian-peers.sh $(PEERS)
