COMPOSE ?= $(shell docker compose version >/dev/null 2>&1 && echo docker compose || echo docker-compose)
# These packages are sequential code, or run Lapse as separate processes, so RACE=1 tests them without the race detector.
SEQUENTIAL = ./fsm ./model/... ./rpc/mongodb/expr ./rpc/redis/script/... ./jepsen/failover ./jepsen/mutant ./examples/... ./release
# test_packages takes the environment, the build's flags, the packages, and how many to test at a time. It compiles them
# all first, because several run clusters that should not be starved. With -trimpath and without cgo, the tests share
# their compiled packages with the programs that they build. The lint target runs the whole of go vet. Go's cache of
# results does not see RAPID_SEED, so a run with SEED= bypasses it.
test_packages = export GOFLAGS="$$GOFLAGS -trimpath" RAPID_SEED=$(or $(SEED),1) $(1) && go list $(2) -test -export $(3) >/dev/null && \
	go test $(2) $(if $(SEED),-count 1) -p $(4) -vet=off -timeout 20m -exec 'env CGO_ENABLED=0' $(3)
CHAOS = go run ./jepsen $(if $(SEED),-seed $(SEED)) $(if $(DURATION),-duration $(DURATION)) $(if $(ONLY),-only $(ONLY))
# A simulation is much quicker with its files in memory.
SIMULATE = $(if $(wildcard /dev/shm),TMPDIR=/dev/shm GOTMPDIR="$(or $(TMPDIR),/tmp)") go test -tags chaos -vet=off -count 1 -timeout 2h -v ./jepsen $(if $(SEED),-seed $(SEED)) $(if $(DURATION),-duration $(DURATION)) $(if $(ONLY),-only $(ONLY))
BENCH = go run -C bench . $(if $(JSON),--json "$(if $(filter /%,$(firstword $(JSON))),,$(CURDIR)/)$(JSON)") $(if $(ONLY),--only $(ONLY))
STATIC = CGO_ENABLED=0 go build -trimpath
# Without Go on the host, the image compiles Lapse itself.
export LAPSE_BUILD_TARGET ?= $(shell command -v go >/dev/null && echo prebuilt || echo source)
# The secured cluster is a project of its own, and has its keys in LAPSE_KEYS.
SECURE = $(COMPOSE) --file deploy/compose/secure.yml --project-name $(or $(COMPOSE_PROJECT_NAME),lapse)-secure
export LAPSE_KEYS ?= $(CURDIR)/certs
export LAPSE_KEYS_GROUP ?= $(shell id -g)

PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

.PHONY: build dist compatible test test-clients test-libraries test-console test-compose test-deploy test-kubernetes test-power-loss test-small-disk test-upgrade demo chaos chaos-secure chaos-disks chaos-reset simulate simulate-days soak chaos-erasure chaos-power chaos-upgrade chaos-compose chaos-mutants bench bench-scale bench-capacity bench-cost bench-policy bench-doors bench-redis bench-mongo-queries bench-abuse bench-erasure bench-actions up down up-secure down-secure lint generate

# Build bin/lapse.
build:
	$(STATIC) -o bin/lapse ./cmd/lapse

# Write an archive for each of PLATFORMS, and their checksums, under dist/.
dist:
	@sh release/dist.sh dist $(PLATFORMS)

# Fail if the API has changed in a way that breaks programs, since the last releases or the commit AGAINST=.
compatible: bin/buf bin/apidiff
	@sh release/compatible.sh $(AGAINST)

# Run the tests. RACE=1 adds the race detector, as CI does, and RACE=all adds it to the SEQUENTIAL packages too. SEED= is
# for the property tests, and 0 picks a random one. The tests of node take longest, and mostly wait, so they start first.
test:
ifeq ($(RACE),)
	@$(call test_packages,CGO_ENABLED=0,,./node ./...,3)
else ifeq ($(RACE),all)
	@$(call test_packages,CGO_ENABLED=1,-race,./node ./...,2)
else
	@$(call test_packages,CGO_ENABLED=1,-race,./node $$(go list ./... | grep -vxF "$$(go list $(SEQUENTIAL))"),2)
	@$(call test_packages,CGO_ENABLED=0,,./jepsen/failover $(SEQUENTIAL),2)
endif
	CGO_ENABLED=0 go test -C bench -trimpath ./...

# Use the other doors through Debian's clients, which .ci/run lists, and compare the Redis door with Debian's redis-server.
test-clients:
	go test -tags clients -vet=off -count 1 -run '^TestClients' ./jepsen/failover ./rpc/redis ./rpc/redis/script ./internal/migrate

# Run other people's frameworks and tools against the doors. It is slow to compile, so CI only lints it.
test-libraries:
	CGO_ENABLED=0 go test -C jepsen/clients -count 1 -timeout 20m ./...

# Work the console in Chromium. SHOTS=DIR keeps a picture of each page.
test-console:
	go test -tags browser -count 1 ./rpc/web $(if $(SHOTS),-args -shots "$(abspath $(SHOTS))")

# Fail the plain and the secured Compose cluster over. They have volumes of their own, and need the ports of `make up`.
test-compose:
	COMPOSE="$(COMPOSE)" go test -tags compose -count 1 -v -run Compose ./jepsen/failover

# Check the alerts, the dashboard's queries and the unit, with promtool and systemd-analyze, and use an archive.
test-deploy:
	promtool check config --syntax-only deploy/prometheus/prometheus.yml
	promtool check rules deploy/prometheus/alerts.yml
	promtool test rules deploy/prometheus/alerts_test.yml
	go test -tags deploy -count 1 -run 'Promtool|Systemd|Archive' ./node/metrics ./cmd/lapse ./release

# Decode the Kubernetes manifests with Kubernetes' own types.
test-kubernetes:
	go test -C tools/kubernetes -vet=off -count 1 ./...

# Cut the power to the Raft log and to clusters, and see four mutants lose a write. It needs Linux 5.19.
test-power-loss:
	go test -tags powerloss -vet=off -count 1 ./internal/base/inject/powerloss
	go test -tags powerloss -vet=off -count 1 -p 1 -run '^TestPowerFailure' ./internal/consensus/logstore ./node ./jepsen/mutant

# Fill small file systems under real members. It needs Linux, and root or unprivileged user namespaces.
test-small-disk:
	go test -tags smalldisk -vet=off -count 1 -run '^TestSmallDisk' ./jepsen/failover

# Upgrade the last release, which is built from git, and go back to it, with the commands of docs/upgrading.md.
test-upgrade:
	go test -tags upgrade -count 1 -run '^TestUpgrade' ./jepsen/failover

# Kill the leader of three real nodes mid-sweep, and check the promises.
demo:
	@go run ./jepsen/demo

# Inject faults under load, and check the history. This target and those down to simulate-days take SEED=, DURATION= and, but for soak, ONLY=.
chaos:
	@$(CHAOS) local

# The same over TLS, while tokens expire and are revoked.
chaos-secure:
	@$(CHAOS) secure

# The same on small file systems, which are filled. It needs what test-small-disk does.
chaos-disks:
	@$(CHAOS) disks

# Set every clock back and reset the cluster's, and check that TTLs keep their length.
chaos-reset:
	@$(CHAOS) reset

# The same as chaos with a short --erase-within, while every member's files are searched for removed data.
chaos-erasure:
	@$(CHAOS) erasure

# The same as chaos-erasure, with power failures of one member or of all. It needs Linux 5.19.
chaos-power:
	@$(CHAOS) power

# The same as chaos while a cluster of the last release, which is built from git, is upgraded to this checkout.
chaos-upgrade:
	@$(CHAOS) upgrade

# The same against a Compose cluster, as for test-compose.
chaos-compose:
	@COMPOSE="$(COMPOSE)" $(CHAOS) compose

# Plant bugs in Lapse, and fail unless the checkers catch each. The one that needs a simulation is left out by ONLY=.
chaos-mutants:
	@$(CHAOS) mutants
ifeq ($(ONLY),)
	@go test -tags chaos -vet=off -count 1 -v -run '^TestSimulatedHours' ./jepsen/mutant
endif

# Run every workload on one secured cluster for two hours, and also fail if its memory, disk, goroutines or files grow.
soak: DURATION ?= 2h
soak:
	@$(CHAOS) soak

# Run the workloads and faults of chaos in one process, in virtual time.
simulate:
	@$(SIMULATE) -run '^TestSimulatedChaos$$'

# Run a cluster with default settings for thirty virtual hours.
simulate-days:
	@$(SIMULATE) -run '^TestSimulatedDays$$'

# Measure Lapse beside etcd, NATS, Redis and MongoDB. It takes JSON=, PLOT=, ROUNDS=, SYSTEMS= and ONLY=.
bench: build bin/etcd bin/nats-server
	@$(BENCH) compare $(if $(PLOT),--plot "$(abspath $(PLOT))") $(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(SYSTEMS),--systems $(SYSTEMS))

# Grow to ten million records, and churn. It takes JSON=, LARGEST= and ONLY=.
bench-scale: build
	@$(BENCH) scale $(if $(LARGEST),--largest $(LARGEST))

# Fill one Raft group with a hundred million small records, and measure it. It takes JSON= and LARGEST=.
bench-capacity: build
	@$(BENCH) capacity --largest $(or $(LARGEST),100000000)

# Measure the CPU that each operation costs each member, and that of an idle member. It takes ROUNDS=.
bench-cost: build
	@$(BENCH) cost $(if $(ROUNDS),--rounds $(ROUNDS))

# Add a rule to a million overdue records.
bench-policy: build
	@$(BENCH) policy

# Measure puts and gets through gRPC, the HTTP API and the other doors. It takes JSON= and ROUNDS=.
bench-doors: build
	@$(BENCH) doors $(if $(ROUNDS),--rounds $(ROUNDS))

# Measure the Redis door beside a Redis that syncs and replicates each write. It takes JSON=, ROUNDS=, DURATION= and ONLY=.
bench-redis: build
	@$(BENCH) redis $(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(DURATION),--duration $(DURATION))

# Time queries on _id and an indexed $or through the MongoDB door, at 20,000 and 200,000 documents. It takes JSON= and LARGEST=.
bench-mongo-queries: build
	@$(BENCH) mongo-queries $(if $(LARGEST),--largest $(LARGEST))

# Try to fill the disk and the memory, and to starve a bystander. It takes JSON=, ROUNDS= and ONLY=, and fails if a bound is missed.
bench-abuse: build
	@$(BENCH) abuse $(if $(ROUNDS),--rounds $(ROUNDS))

# Measure what a pass of erasure and encryption cost. It takes ROUNDS=, LARGEST= and ONLY=.
bench-erasure: build
	@$(BENCH) erasure $(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(LARGEST),--largest $(LARGEST))

# Measure webhooks, the archive, and what a target that hangs costs. It takes ROUNDS=, LARGEST= and ONLY=.
bench-actions: build
	@$(BENCH) actions $(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(LARGEST),--largest $(LARGEST))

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

# Start three nodes with TLS and tokens. The first run makes the keys, and a later one hands on a renewal.
up-secure:
	GOOS=linux $(STATIC) -o bin/linux/lapse ./cmd/lapse
	test -f "$$LAPSE_KEYS/ca.crt" || CGO_ENABLED=0 go run -trimpath ./cmd/lapse cert "$$LAPSE_KEYS" --hosts n1,n2,n3
	sh deploy/compose/share-keys.sh "$$LAPSE_KEYS"
	$(SECURE) up --build --detach
	@sh deploy/await-healthy.sh $(SECURE)
	@echo "  export LAPSE_CA='$$LAPSE_KEYS/ca.crt' LAPSE_TOKEN_FILE='$$LAPSE_KEYS/root.token'"

# Stop them, and keep their keys. They keep their data too, unless given DOWN=--volumes.
down-secure:
	$(SECURE) down $(DOWN)

lint: bin/golangci-lint bin/buf
	go vet ./...
	go vet -tags compose,chaos,deploy,browser,clients,powerloss,smalldisk,upgrade ./...
	go vet -C bench ./...
	go vet -C jepsen/clients ./...
	bin/golangci-lint run
	cd jepsen/clients && ../../bin/golangci-lint run
	cd bench && ../bin/golangci-lint run
	bin/buf lint

# Regenerate the code of the .proto files.
generate: bin/buf
	bin/buf generate

bin/golangci-lint: tools/lint/go.mod
	cd tools/lint && GOBIN="$(CURDIR)/bin" go install tool

bin/buf: tools/proto/go.mod
	cd tools/proto && GOBIN="$(CURDIR)/bin" go install tool

bin/apidiff: tools/api/go.mod
	cd tools/api && GOBIN="$(CURDIR)/bin" go install tool

bin/etcd: tools/peers/go.mod
	cd tools/peers && $(STATIC) -o "$(CURDIR)/$@" go.etcd.io/etcd/server/v3

bin/nats-server: tools/peers/go.mod
	cd tools/peers && $(STATIC) -o "$(CURDIR)/$@" github.com/nats-io/nats-server/v2
