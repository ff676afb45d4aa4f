# Clusters with a node, and the tests that make namespaces, need root.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=HOME,PATH)
CARGO_TEST := cargo test --locked $(if $(SUDO),--config 'target."cfg(unix)".runner = "$(SUDO)"')
KEELSON := $(CURDIR)/target/release/keelson
IMAGE := target/hello-image.tar

.PHONY: help setup build run stop test test-vm lint

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 10

setup: ## Install the system packages that are missing
	@scripts/setup

build: setup ## Build target/release/keelson
	cargo build --locked --release

run: build $(IMAGE) ## Start a cluster on this machine, and deploy the example
	@$(SUDO) scripts/example start $(KEELSON) $(IMAGE)

stop: ## Stop that cluster, and remove its containers, network and data
	@$(SUDO) scripts/example stop $(KEELSON)

test: setup ## Run the unit and end-to-end tests
	@scripts/fetch-clients
	$(CARGO_TEST) --workspace

test-vm: build $(IMAGE) ## Run the example on cgroup v2, in a virtual machine
	@scripts/vm scripts/check-cgroup-v2 $(KEELSON) $(IMAGE)

lint: setup ## Check formatting and lints
	@scripts/setup shellcheck
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck .ci/run scripts/* examples/hello/build-image examples/hello/serve

$(IMAGE): examples/hello/build-image examples/hello/serve | setup
	examples/hello/build-image $@
