TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
BINARIES := enrollment-controller renewal-controller telemetry-tls-controller cert-rotation-controller rollup-controller ca-injector-controller shim-controller signer
# How many scenarios run at once. Each has a control plane of its own, and mostly waits.
JOBS ?= 6
# Every crate's integration tests, less those that need a cluster, Helm or the released commit.
TEST_FILES := $(wildcard $(foreach tests,*/tests libs/*/tests,$(tests)/*.rs $(tests)/*/main.rs))
FAST_TESTS := $(filter-out alerts compatibility listening routes scenarios values,$(sort $(notdir $(basename $(TEST_FILES:/main.rs=)))))

.PHONY: demo test test-fast test-control-plane test-pods released bench image generate

demo:
	cargo build --workspace
	GRIDTLS_BIN=$(TARGET)/debug $(TARGET)/debug/demo $(if $(KEEP),--keep)

test: test-control-plane test-pods

# Of the gitops tests, only Flux's needs a cluster.
test-fast:
	cargo test --no-fail-fast --workspace --lib $(FAST_TESTS:%=--test=%) -- --skip=flux_gets_the_health $(ONLY)
	cargo test --workspace --doc -- $(ONLY)

# Without --all-targets, the dependencies of the tests would change some features, and all would be compiled twice.
# Together, the scenarios open more than the usual 1,024 files. Their many Go programs use less CPU with these settings.
test-control-plane: released
	e2e/servers.sh >/dev/null
	cargo build --workspace --all-targets
	ulimit -Sn "$$(ulimit -Hn)"; \
	GOMAXPROCS=1 GOGC=400 GRIDTLS_BIN=$(TARGET)/debug cargo test --no-fail-fast --workspace -- --test-threads=$(JOBS) $(ONLY)

test-pods:
	cargo build --workspace --all-targets
	e2e/pods/run.sh

# The released commit, for the upgrade tests.
released:
	e2e/released.sh >/dev/null

# The binaries are unpacked from the images, as on a node. The kernel maps in more of a file that a linker has written.
bench: image
	cargo build --release --workspace
	mkdir -p $(TARGET)/unpacked
	for binary in $(BINARIES); do \
	  tar -xOf $(TARGET)/images/$$binary.tar layer.tar | tar -xC $(TARGET)/unpacked || exit; \
	done
	ulimit -Sn "$$(ulimit -Hn)"; $(TARGET)/release/bench $(TARGET) $(ONLY)

image:
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/images/static-rustc.sh cargo build --locked --profile image --workspace --exclude e2e --exclude kubectl-gridtls
	images/pack.sh $(TARGET)/image $(TARGET)/images $(BINARIES)

generate:
	GRIDTLS_GENERATE=1 cargo test --workspace --test generated
