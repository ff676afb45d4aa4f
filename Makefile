# Clusters with a node, and the tests that make namespaces, need root.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=HOME,PATH,TEST_RUNTIME,UPSTREAM_ROLES,SIMULATION_SEEDS,CRASHES,FAULTS,SEED,SERVER,SCREENSHOTS)
CARGO_TEST := cargo test --locked $(if $(SUDO),--config 'target."cfg(unix)".runner = "$(SUDO)"')
E2E := $(CARGO_TEST) --workspace --test e2e
KEELSON := $(CURDIR)/target/release/keelson
IMAGE := target/hello-image.tar

.PHONY: help setup build package run stop test test-containerd test-leaks test-vm test-swap test-simulation test-faults \
	test-power test-package fuzz bench lint

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 17

setup: ## Install the system packages that are missing
	@scripts/setup

build: setup ## Build target/release/keelson
	cargo build --locked --release

package: build ## Build a Debian package in target/
	@packaging/build $(KEELSON) target

run: build $(IMAGE) ## Start a cluster on this machine, and deploy the example
	@$(SUDO) scripts/example start $(KEELSON) $(IMAGE)

stop: ## Stop that cluster, and remove its containers, network and data
	@$(SUDO) scripts/example stop $(KEELSON)

test: setup ## Run the unit and end-to-end tests
	@scripts/fetch-clients && scripts/setup chromium chromedriver:chromium-driver
	$(CARGO_TEST) --workspace

test-containerd: setup ## Run the node's tests on containerd
	@scripts/fetch-clients
	TEST_RUNTIME=containerd $(E2E) -- --skip dashboard node:: fleet::pods fleet::services fleet::dns fleet::policies fleet::storage::claims fleet::storage::csi

test-leaks: setup ## Start and remove 500 pods among kills, and look for leftovers
	@scripts/fetch-clients
	$(E2E) node::leaks -- --ignored

# The first test that runs fetches what all of them need, which the machine cannot.
test-vm: build $(IMAGE) ## Check cgroup v2, AppArmor, SCTP, iSCSI and NFS in a virtual machine
	@scripts/vm scripts/check-cgroup-v2 $(KEELSON) $(IMAGE)
	@scripts/fetch-clients && scripts/unpack storage tgt+ open-iscsi+ nfs-kernel-server+ dmsetup+ >/dev/null
	@scripts/vm scripts/check-storage $(KEELSON) $(IMAGE)
	$(E2E) -- node::devices fleet::dns::each
	@scripts/vm scripts/check-kernel "$$($(E2E) --no-run 2>&1 | sed -n 's/.*Executable.*(\(.*\))/\1/p')"

test-swap: setup ## Swap roles with Kubernetes' own components, the kubelet and kube-proxy among them
	@scripts/fetch-clients && scripts/fetch-upstream
	UPSTREAM_ROLES=api $(E2E) control::deployments
	UPSTREAM_ROLES=controllers,scheduler $(E2E) control::deployments
	$(E2E) fleet::upstream -- --ignored

test-simulation: setup ## Drive the controllers through faults, with many more seeds
	SIMULATION_SEEDS=$${SIMULATION_SEEDS:-0..50} $(E2E) control::simulation

test-faults: setup ## Kill a server 1,000 times, and check long histories under kills, pauses and partitions
	CRASHES=$${CRASHES:-1000} FAULTS=$${FAULTS:-50} $(E2E) -- --show-output reliability::crashes fleet::histories

test-power: build ## Cut the power of a virtual machine that is writing
	@scripts/vm true
	SERVER=$(KEELSON) $(E2E) -- --show-output --ignored nor_does_cutting

test-package: package ## Run the example from the package under systemd, and from `cargo install`, in a virtual machine
	@scripts/setup systemctl:systemd
	cargo install --locked --force --git file://$(CURDIR) --root target/installed --target-dir target keelson
	@scripts/vm scripts/check-package "$$(ls -t target/keelson_*.deb | head -1)" target/installed/bin/keelson

fuzz: setup ## Fuzz each parser for five minutes
	scripts/fuzz

bench: build ## Run the benchmarks that need no cluster of yours
	$(SUDO) target/release/keelson-bench services $(KEELSON)
	cargo bench --locked --workspace --bench '*'

lint: setup ## Check formatting, lints, types and licences
	@scripts/setup shellcheck node:nodejs npm
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck .ci/run scripts/* examples/hello/build-image examples/hello/serve packaging/build packaging/root/DEBIAN/p*
	cd crates/dashboard && npm ci --silent && npm run --silent lint
	"$$(scripts/fetch-deny)" --locked check licenses

$(IMAGE): examples/hello/build-image examples/hello/serve | setup
	examples/hello/build-image $@ "$$(find "$$(scripts/unpack busybox busybox-static)" -type f -path '*/bin/busybox')"
