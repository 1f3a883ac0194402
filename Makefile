TARGET := $(or $(CARGO_TARGET_DIR),target)
# The probe, scratch disks and network namespaces need root.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=CI,DEEPSPAN_BIN,DEEPSPAN_CACHE)
AS_ROOT := $(if $(SUDO),--config 'target."cfg(all())".runner="$(SUDO)"')
TEST := cargo test --locked --workspace --no-fail-fast $(AS_ROOT)

.PHONY: build demo test peers interop lint bench bench-probe bench-replay bench-waits soak fuzz dist

build:
	scripts/install-packages build
	cargo build --locked --release

# Unoptimised and without Kafka, Kubernetes and Parquet, so that it starts soon.
demo:
	scripts/install-packages build demo
	cargo build --locked --no-default-features
	$(SUDO) $(TARGET)/debug/deepspan demo

test:
	scripts/install-packages build test
	$(TEST)

# Builds the largest peers of `interop` ahead of it. Otherwise the first test that needs one builds it.
peers:
	$(TEST) --no-run --quiet
	$(SUDO) $(TARGET)/debug/examples/build-peers

# Suites that need Go, a JDK with Maven, Node, micromamba or a browser.
interop:
	scripts/install-packages build test interop
	$(TEST) --test interop

lint:
	scripts/install-packages build lint
	scripts/lint

# BENCH passes options and case filters, as in `make bench BENCH='--rounds 5 grpc'`.
bench:
	scripts/install-packages build
	cargo build --locked --release --workspace --bins
	$(TARGET)/release/bench $(BENCH)

bench-probe:
	scripts/install-packages build test
	cargo build --locked --release --workspace --bins
	$(SUDO) $(TARGET)/release/bench-probe $(BENCH)

bench-replay:
	scripts/install-packages build
	cargo build --locked --release --workspace --bins
	$(TARGET)/release/bench-replay $(BENCH)

bench-waits:
	scripts/install-packages build test
	cargo build --locked --release --workspace --bins
	$(SUDO) $(TARGET)/release/bench-waits $(BENCH)

soak:
	scripts/install-packages build demo
	cargo build --locked --release --workspace --bins
	$(SUDO) $(TARGET)/release/soak $(SOAK)

# FUZZ names targets, as in `make fuzz FUZZ='otlp ottl' FUZZ_SECONDS=60`.
fuzz:
	scripts/install-packages build
	scripts/fuzz $(FUZZ)

dist:
	scripts/install-packages build dist
	binary=$$(scripts/build-static) && scripts/dist "$$binary" dist
