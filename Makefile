# `make help` lists the targets. The lab fetches what it needs; see tests/lab/fetch.

LAB := --manifest-path tests/lab/Cargo.toml
LAB_BIN := tests/lab/target/debug
BENCHES ?= $(sort $(basename $(notdir $(wildcard tests/lab/src/bin/bench_*))))
KUBELETS ?= 1.25.3 1.29.4 1.32.3 1.34.3
RELEASE := CHOWNWATCH_BIN=target/release/chownwatch
IN_GUEST := CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER="$(CURDIR)/$(LAB_BIN)/lab guest"

# The lab needs root, and building does not.
KEPT := PATH="$$PATH" CARGO_HOME="$${CARGO_HOME:-$$HOME/.cargo}" RUSTUP_HOME="$${RUSTUP_HOME:-$$HOME/.rustup}"
AS_ROOT := $(if $(filter 0,$(shell id -u)),env,sudo --preserve-env=KUBE_BIN,LAB_ACCEL,LAB_CACHE,LAB_KUBELET env $(KEPT))

.PHONY: help build release lab test test-versions test-guest test-install demo image bench accuracy soak placements lint manifests

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 15

build:
	cargo build --locked

release:
	cargo build --locked --release

lab:
	cargo build --locked $(LAB) --bins

test: build ## Run every test. Without root, those that need it say that they are skipped
	cargo test --locked
	cargo test --locked --no-fail-fast $(LAB)

test-versions: build ## Run the main scenario on each of KUBELETS
	set -e; for version in $(KUBELETS); do \
	    $(AS_ROOT) LAB_KUBELET=$$version cargo test --locked $(LAB) --test install plain_manifests; \
	done

test-guest: release lab ## Test on real NFS and SMB, and under cgroup v2, in qemu. ONLY=name picks tests
	$(AS_ROOT) $(RELEASE) $(IN_GUEST) cargo test --locked $(LAB) --test guest -- \
	    --ignored --nocapture --test-threads=1 $(ONLY)

test-install: ## Check `cargo install` from git and from a packaged crate
	tests/install.sh

demo: build lab ## Boot a node, deploy the agent and watch a slow chown
	$(AS_ROOT) $(LAB_BIN)/lab demo

image: lab ## Build the whole Dockerfile with no registry, into target/chownwatch-image.tar
	cargo fetch --locked
	mkdir -p target
	$(AS_ROOT) $(LAB_BIN)/lab image target/chownwatch-image.tar

bench: release lab ## Time the release binary beside the peers on PATH, then run the criterion benchmarks
	set -e; for bench in $(BENCHES); do $(AS_ROOT) $(RELEASE) $(LAB_BIN)/$$bench; done
	cargo bench --locked --profile profiling --bench '*'

accuracy: release lab ## Compare durations and forecasts with the kubelet's own timer
	$(AS_ROOT) $(RELEASE) $(LAB_BIN)/accuracy

soak: release lab ## Judge the agent over 500 seeded starts. SOAK=--help lists the flags
	$(AS_ROOT) $(RELEASE) $(LAB_BIN)/soak $(SOAK)

placements: release ## Compare `why` with the real scheduler on 2,000 generated pods. SEED=2 picks others
	$(AS_ROOT) $(RELEASE) PLACEMENTS=2000 SEED=$(or $(SEED),1) cargo test --locked $(LAB) --test why scheduler -- --nocapture

lint: ## Check the Rust, Python, shell, chart and workflows, and that the manifests are not stale
	cargo fmt --check
	cargo fmt --check $(LAB)
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --all-targets $(LAB) -- -D warnings
	.ci/lint

manifests: ## Render the plain YAML, the rules and the dashboard from their sources
	manifests/render
