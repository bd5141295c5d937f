COMPOSE ?= $(shell docker compose version >/dev/null 2>&1 && echo docker compose || echo docker-compose)
# The race detector needs a C compiler.
RACE ?= $(shell [ "$$(go env CGO_ENABLED)" = 1 ] && command -v "$$(go env CC)" >/dev/null && echo -race)
CHAOS = go run ./jepsen $(if $(SEED),-seed $(SEED)) $(if $(DURATION),-duration $(DURATION)) $(if $(ONLY),-only $(ONLY))
STATIC = CGO_ENABLED=0 go build -trimpath
# Without Go on the host, the image compiles Lapse itself.
export LAPSE_BUILD_TARGET ?= $(shell command -v go >/dev/null && echo prebuilt || echo source)

.PHONY: build test test-compose demo chaos chaos-compose chaos-mutants bench bench-policy up down lint generate

# Build bin/lapse.
build:
	$(STATIC) -o bin/lapse ./cmd/lapse

# One package at a time: several run clusters, which should not starve each other.
test:
	go test $(RACE) -p 1 -timeout 20m ./...

# Fail a Compose cluster over. It has volumes of its own, and needs the ports of `make up`.
test-compose:
	COMPOSE="$(COMPOSE)" go test -tags compose -count 1 -v -run Compose ./jepsen/failover

# Kill the leader of three real nodes mid-sweep, and check the promises.
demo:
	@go run ./internal/demo

# Inject faults under load, and check the history. These three take SEED=, DURATION= and ONLY=.
chaos:
	@$(CHAOS) local

# The same against a Compose cluster, as for test-compose.
chaos-compose:
	@COMPOSE="$(COMPOSE)" $(CHAOS) compose

# Plant bugs in Lapse, and fail unless the checkers catch each.
chaos-mutants:
	@$(CHAOS) mutants

# Measure three nodes on this machine.
bench:
	@go run ./bench

# Add a rule to a million overdue records.
bench-policy:
	@go run ./bench -policy -rounds 1

# Start three nodes under Compose.
up:
ifeq ($(LAPSE_BUILD_TARGET),prebuilt)
	GOOS=linux $(STATIC) -o bin/linux/lapse ./cmd/lapse
endif
	$(COMPOSE) up --build --detach
	@sh deploy/await-healthy.sh $(COMPOSE)

# Stop them, and keep their data.
down:
	$(COMPOSE) down

lint: bin/golangci-lint bin/buf
	go vet ./...
	go vet -tags compose,chaos ./...
	bin/golangci-lint run
	bin/buf lint

# Regenerate the code of the .proto files.
generate: bin/buf
	bin/buf generate

bin/golangci-lint: tools/lint/go.mod
	cd tools/lint && GOBIN="$(CURDIR)/bin" go install tool

bin/buf: tools/proto/go.mod
	cd tools/proto && GOBIN="$(CURDIR)/bin" go install tool
