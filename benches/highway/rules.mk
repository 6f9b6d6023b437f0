# The measurement framework; see docs/measuring.md.

HIGHWAY := $(PYTHON) -m benches.highway
HIGHWAY_PAPERS := $(sort $(wildcard benches/highway/experiments/highway-*.toml benches/highway/experiments/reverso-*.toml))
# Builds what the experiments in $(1) need, and runs them.
highway-run = parts=$$($(HIGHWAY) parts $(1)) && benches/highway/build.sh $$parts && $(HIGHWAY) run $(1)

WORKSPACES += benches/highway/programs
CI_TARGETS += highway-test
FULL_TARGETS += highway-test highway-test-full
.PHONY: measure reproduce reproduce-full highway-build highway-test highway-test-full

# As in: make measure EXPERIMENT=my.toml ARGS="--quick --resume"
measure: setup $(VENV)/ready
	@test -n "$(EXPERIMENT)" || { echo "Usage: make measure EXPERIMENT=FILE [ARGS=...]" >&2; exit 2; }
	@$(call highway-run,$(EXPERIMENT) $(ARGS))

reproduce: setup $(VENV)/ready
	@$(call highway-run,$(HIGHWAY_PAPERS) --quick --output target/reproduce $(or $(ARGS),--overwrite))

reproduce-full: setup $(VENV)/ready
	@$(call highway-run,$(HIGHWAY_PAPERS) --output target/reproduce-full $(or $(ARGS),--resume))

highway-build: setup $(VENV)/ready
	benches/highway/build.sh $(PARTS)

highway-test: setup $(VENV)/ready
	benches/highway/build.sh tools revquic-v1:debug revquic-reverso:debug tcp-tls
	$(CARGO) test $(call IN,benches/highway/programs) --package highway-relay
	$(PYTHON) -m pytest --quiet benches/highway/tests -m "not full"

highway-test-full: setup $(VENV)/ready
	benches/highway/build.sh tools perf capture revquic-v1:debug quiche quinn ngtcp2 quic-go aioquic
	@$(NEED) ssh:openssh-client
	benches/highway/tests/unpack-sshd.sh target/highway/sshd
	$(PYTHON) -m pytest --quiet benches/highway/tests -m full
