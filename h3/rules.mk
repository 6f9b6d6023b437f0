# QPACK against the offline interop data of the qpackers/qifs project, which is not in this repository.

.PHONY: qpack-interop

QPACK_OUT := target/qpack
# First, so that a full run without the data fails at once.
FULL_TARGETS := qpack-interop $(FULL_TARGETS)

qpack-interop: setup $(VENV)/ready
	@test -d "$$QPACK_DIR" || { echo "Set QPACK_DIR to the folder of QPACK data; see docs/http3.md." >&2; exit 1; }
	rm -rf $(QPACK_OUT)
	$(CARGO) build --locked --workspace --all-features --example qpack_interop
	target/debug/examples/qpack_interop $(QPACK_OUT)
	$(PYTHON) h3/tests/check_qpack.py "$$QPACK_DIR" $(QPACK_OUT)
