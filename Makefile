PYTHON ?= python3
PREFIX ?= /usr/local
PYTHONS ?= python3.10 python3.15 python3.14t
DURATION ?= 600
LOCK := constraints.txt
PARSERS ?= $(basename $(notdir $(wildcard fuzz/src/*.rs)))

BIN := $(CURDIR)/.venv/bin

# pyo3 rebuilds whenever its interpreter changes, so every command is given the same one.
export VIRTUAL_ENV := $(CURDIR)/.venv
export PYO3_PYTHON := $(BIN)/python
export PATH := $(BIN):$(PATH)

# Every pip keeps to the lock, including those that maturin and the tests run.
export PIP_CONSTRAINT := $(CURDIR)/.venv/constraints.txt
export PIP_BUILD_CONSTRAINT := $(PIP_CONSTRAINT)

.PHONY: demo check test test-rust test-loom test-python lint surface bench chart criterion install
.PHONY: test-pythons test-oldest test-newest lock soak fuzz mutants builds extension library packages FORCE
.NOTPARALLEL:

demo: extension .venv/demo.stamp
	$(BIN)/python -m examples.demo
	$(BIN)/python -m examples.crawl_demo

# The Python extension is tested from Python.
CARGO_TEST := cargo test --locked --workspace --exclude paceline-py --exclude paceline-benches --all-features
LOOM_TEST := RUSTFLAGS="--cfg paceline_loom" cargo test --locked -p paceline --lib --profile loom --target-dir target/loom

# loom and the simulations only need a core, so they run while the other checks wait.
test: packages builds
	nice -n 19 sh -c '$(LOOM_TEST) loom && $(CARGO_TEST) --tests -- learning::' >target/models.log 2>&1 & \
	$(MAKE) lint && $(CARGO_TEST) --no-fail-fast -- --skip learning:: && $(MAKE) test-python; \
	status=$$?; wait $$! || status=1; cat target/models.log; exit $$status

# These build nothing, and seldom wait for the real clock.
QUICK := py/tests tests/test_layers.py tests/test_lock.py tests/test_pacing.py tests/test_servers.py \
	$(addprefix tests/client/test_,$(addsuffix .py,aiohttp answers httpx httpx_bodies options requests)) \
	$(addprefix tests/protect/test_,$(addsuffix .py,every_framework holding mistakes repeats routers))

check: packages lint
	$(CARGO_TEST) --tests -- --skip kills:: --skip redis::tests::histories
	$(BIN)/pytest --quiet $(QUICK)

# A release build ends on one core, so the tests are built meanwhile.
builds:
	nice sh -c '$(CARGO_TEST) --no-run --quiet && $(LOOM_TEST) --no-run --quiet' & \
	$(MAKE) extension library; status=$$?; wait $$! && exit $$status

test-rust:
	$(CARGO_TEST)

test-loom:
	$(LOOM_TEST) loom

# Most tests wait for clocks and servers. These keep a core busy, so they run meanwhile.
COMPILING := tests/c tests/surface tests/test_install.py tests/test_key_flood.py

test-python: packages extension library .venv/dev.stamp
	nice $(BIN)/pytest -p no:cacheprovider $(COMPILING) >target/compiling.log 2>&1 & \
	$(BIN)/pytest py/tests tests $(addprefix --ignore=,$(COMPILING)); status=$$?; \
	wait $$! || status=1; cat target/compiling.log; exit $$status

test-pythons: .venv/build.stamp
	sh tests/other_pythons.sh $(PYTHONS)

test-oldest: extension
	sh tests/oldest_frameworks.sh

# The next target to run puts the locked versions back.
test-newest:
	mkdir -p target
	rm -f target/newest.txt
	$(MAKE) lock OUTPUT=target/newest.txt
	diff $(LOCK) target/newest.txt || true
	$(MAKE) lint test-python LOCK=target/newest.txt

# uv keeps each version in its output file that pyproject.toml still allows.
lock: OUTPUT := $(LOCK)
lock: .venv/lock.stamp
	$(BIN)/uv pip compile --quiet --universal --python-version 3.10 --no-header --no-annotate \
		--group dev --group bench --group package-tests --group lock --group cross --group readme \
		--output-file $(OUTPUT)

soak: extension
	$(BIN)/python -m tests.soak $(DURATION)

# Sanitizers need a nightly toolchain. Overflow checks and debug assertions are on.
fuzz:
	cargo fuzz --version || cargo install --locked cargo-fuzz
	set -e; for parser in $(PARSERS); do \
		cargo fuzz run --sanitizer none $$parser -- -dict=fuzz/words/$$parser.dict \
			-max_total_time=$(DURATION) -max_len=2100 -len_control=0 -timeout=60 -print_final_stats=1; \
	done

# `make mutants ONLY=meter/log.rs` tries the changes whose description matches, and the few that
# delete a field, which cargo-mutants does not filter.
mutants: packages
	cargo mutants --version || cargo install --locked cargo-mutants
	cargo mutants --package paceline --re '$(ONLY)'

lint: extension .venv/dev.stamp
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict py/python examples benches docs tools
	$(BIN)/python -m mypy.stubtest paceline._native
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	cargo clippy --manifest-path fuzz/Cargo.toml --target-dir target --no-default-features -- -D warnings

# Records the public names that are new, so that a test fails if one is later removed.
surface: extension .venv/dev.stamp
	$(BIN)/python -m tests.surface

# `make bench ROWS="keyed python"` runs only the rows with those words in their names.
bench: packages extension library .venv/bench.stamp
	cargo build --locked --release -p paceline-benches
	$(CC) -O2 -Wall -Wextra -Iinclude benches/c_probe.c -o target/release/c_probe \
		-Ltarget/release -lpaceline -Wl,-rpath,$(CURDIR)/target/release
	set -f; $(BIN)/python -m benches $(ROWS)

# Draws the latest result of each row that `make bench` has measured.
chart: .venv/created
	$(BIN)/python -m benches.chart docs/performance.svg

criterion:
	cargo bench --locked -p paceline-benches

install: library
	PREFIX="$(PREFIX)" sh ffi-c/install.sh

library:
	cargo build --locked --release -p paceline-c

# Unless it is told a group, maturin installs all of `dev`.
extension: .venv/build.stamp
	$(BIN)/maturin develop --locked --release --quiet --group build

packages:
	@sh .ci/packages

# Other platforms. conda-forge's Rust comes with their standard libraries, and zig compiles their C.
.PHONY: dist check-platforms check-oldest-rust
PLATFORMS ?= macos windows aarch64
CROSS_VERSION := 1.94.0
CROSS_RUST := $(CURDIR)/target/cross/rust-$(CROSS_VERSION)
CROSS_PACKAGES := rust rust-src \
	$(addprefix rust-std-,aarch64-apple-darwin aarch64-unknown-linux-gnu x86_64-pc-windows-msvc)
CROSS := PATH="$(CROSS_RUST)/bin:$$PATH" CARGO_TARGET_DIR="$(CURDIR)/target/cross/build" \
	CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=0

dist: $(CROSS_RUST)/created .venv/cross.stamp
	$(CROSS) sh tools/dist.sh

check-platforms: $(CROSS_RUST)/created .venv/cross.stamp
	@sh .ci/packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
	$(CROSS) sh tools/check_platforms.sh $(PLATFORMS)

OLDEST_VERSION := $(shell sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
OLDEST_RUST := $(CURDIR)/target/cross/rust-$(OLDEST_VERSION)

check-oldest-rust: $(OLDEST_RUST)/created .venv/created
	PATH="$(OLDEST_RUST)/bin:$$PATH" cargo check --locked --workspace --exclude paceline-benches \
		--all-features --target-dir target/cross/oldest

$(OLDEST_RUST)/created:
	micromamba create --quiet --yes --prefix $(OLDEST_RUST) --override-channels --channel conda-forge \
		rust=$(OLDEST_VERSION)
	touch $@

$(CROSS_RUST)/created:
	micromamba create --quiet --yes --prefix $(CROSS_RUST) --override-channels --channel conda-forge \
		$(addsuffix =$(CROSS_VERSION),$(CROSS_PACKAGES))
	touch $@

# Each stamp stands for a dependency group of pyproject.toml.
.venv/%.stamp: pyproject.toml .venv/constraints.txt .venv/created
	$(BIN)/pip install --quiet --group $*
	touch $@

# The lock in use. Its copy is renewed only when it differs, so the stamps follow its content.
.venv/constraints.txt: FORCE
	@mkdir -p .venv; cmp -s $(LOCK) $@ || cp $(LOCK) $@

.venv/created: | .venv/constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	touch $@
