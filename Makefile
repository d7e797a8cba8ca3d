.DEFAULT_GOAL := help

CONTROLLER_GEN := bin/controller-gen

# For make dist.
VERSION ?= v0.0.0-dev
IMAGE ?= dblock-controller:$(VERSION)
PLATFORMS ?= linux/amd64,linux/arm64,darwin/amd64,darwin/arm64
DIST ?= dist
DIST_GOFLAGS ?= -trimpath

# Where a target adds -o, go test keeps its binaries and links only those that have
# changed. It then refuses two packages with tests whose directories have one name.
GO_TEST = go test -vet=off -parallel 12 -timeout 30m $(TEST)

# packages lists those that have tests and pass the awk condition $(1), in which
# the first field is the package and the rest are what its tests import.
packages = $$(go list -e -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}} {{.TestImports}} {{.XTestImports}}{{end}}' ./... | awk '$(1) { print $$1 }')

# A package is left out whole if its tests start a cluster, or if it is under hack/ and
# they install a tool. In the rest, -short leaves out each test that asks for PostgreSQL.
UNIT = $$0 !~ "/testenv/kubetest" && ($$1 !~ "/hack/" || $$0 !~ "/testenv/programs") || $$1 ~ "/kubetest$$"

.PHONY: help
help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

.PHONY: demo
demo: ## Show three Jobs taking turns in a kind cluster
	go run ./hack/demo

.PHONY: build
build: ## Build the commands into bin/
	go build -o bin/ ./cmd/...

.PHONY: dist
dist: ## Build install.yaml, the chart and the plugin into dist/ (IMAGE, VERSION, PLATFORMS)
	go run ./hack/dist release --out='$(DIST)' --version='$(VERSION)' --image='$(IMAGE)' \
		--platforms='$(PLATFORMS)' --build-flags='$(DIST_GOFLAGS)'

.PHONY: unit
unit: ## Run the tests that need no server, in seconds (flags: TEST=-v)
	@$(GO_TEST) -o .cache/test/unit/ -short $(call packages,$(UNIT))

# The halves run at once: the integration tests mostly wait, and the others fill the gaps.
.PHONY: test test-product test-hack
test: ## Run the unit and integration tests, with no containers (flags: TEST=-race)
	@$(MAKE) --no-print-directory --keep-going -j2 test-hack test-product

test-product:
	@CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 $(GO_TEST) -o .cache/test/product/ -race $(call packages,$$1 !~ "/hack/")

# The integration tests take longest, so they start first. A quarter of them give the
# controller the race detector, and under TEST=-race all do.
test-hack:
	$(GO_TEST) -o .cache/test/hack/ ./hack/integration ./hack/...

.PHONY: smoke
smoke: ## Check that the benchmarks' rig works, and that chaos catches a broken lock
	CGO_ENABLED=1 $(GO_TEST) -race -tags smoke ./hack/bench ./hack/chaos

.PHONY: e2e
e2e: ## Run the end-to-end tests in a kind cluster
	go test -tags e2e -count=1 -timeout 25m -v ./hack/e2e

.PHONY: ecosystem
ecosystem: ## Build JobSet, Tekton and Kueue, and run them with dblock in a kind cluster
	go test -tags e2e,ecosystem -count=1 -timeout 60m -v -run TestEcosystem ./hack/e2e

.PHONY: chaos
chaos: ## Run two clusters under random faults and judge the history (flags: CHAOS=-help)
	go run ./hack/chaos $(CHAOS)

.PHONY: sim
sim: ## Run the controller and the ledger against a model of Kubernetes, under faults (flags: SIM=-help)
	go test -vet=off -tags sim -count=1 -timeout 0 -v ./controllers/internal/sim -args $(SIM)

.PHONY: safeguards
safeguards: ## Take each safeguard out in turn, and fail unless the simulation notices (names: ONLY=REGEXP)
	go run ./hack/sim/safeguards -only '$(ONLY)'

.PHONY: bench
bench: ## Measure dblock beside its baselines (flags and suites: BENCH=-help)
	go run ./hack/bench $(BENCH)

# The linter caches its findings with their paths, so each checkout needs a cache of its own.
.PHONY: lint
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/.cache/lint
lint: ## Lint all Go code
	linter=$$(go run ./hack/install golangci-lint) && "$$linter" run && cd hack/bench/mutexes && "$$linter" run

.PHONY: generate
generate: $(CONTROLLER_GEN) ## Regenerate the deepcopy code, the CRD, the ClusterRole, the chart and the API reference
	$(call generate,.)

.PHONY: check-generated
check-generated: $(CONTROLLER_GEN) ## Fail if make generate would change anything
	rm -rf .cache/generated
	$(call generate,.cache/generated)
	@cd .cache/generated && for file in $$(find . -type f); do \
		diff -u "$(CURDIR)/$$file" "$$file" || { echo "$$file is stale: run make generate"; exit 1; }; \
	done

.PHONY: clean
clean: ## Remove the demo's cluster and bin/
	go run ./hack/demo clean
	rm -rf bin .cache/generated .cache/test

# generate writes the generated files under the directory $(1).
define generate
$(CONTROLLER_GEN) object crd paths=./api/... output:object:dir=$(1)/api/v1alpha1 output:crd:dir=$(1)/config/crd
$(CONTROLLER_GEN) rbac:roleName=dblock-controller paths=./controllers/... paths=./cmd/... output:rbac:dir=$(1)/config/rbac
go run ./hack/dist generate $(1)
go run ./hack/docs $(1)
endef

$(CONTROLLER_GEN): hack/tools/go.mod hack/tools/go.sum
	go -C hack/tools build -o "$(CURDIR)/$@" sigs.k8s.io/controller-tools/cmd/controller-gen
	@touch $@
