version: "2"

run:
  # CI runs the linter at the lowest priority beside the tests, and has a time limit of its own.
  timeout: 0
  build-tags: [compose, chaos, deploy, browser, clients, powerloss, smalldisk, upgrade]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    forbidigo:
      forbid:
        # Without types, so that it also matches a call through an interface or an embedded field.
        - pattern: '(^|\.)VerifyLeader$'
          msg: it counts non-voters and replies from before the call; use Leadership.Confirm in internal/consensus/confirm.go
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point down the layers of docs/architecture.md. Each rule names the packages of Lapse that one layer may import.
    depguard:
      rules:
        ttl:
          files: ["${base-path}/ttl/**", "!$test"]
          allow: [$gostd]
        model:
          files: ["${base-path}/model/**", "!$test"]
          list-mode: lax
          deny: &upwards [{pkg: github.com/lapse/lapse/, desc: "imports point down the layers"}]
          allow: [&ttl github.com/lapse/lapse/ttl, &model github.com/lapse/lapse/model]
        base:
          files: ["${base-path}/internal/base/**", "${base-path}/rpc/lapsev1/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow: [*ttl, *model, &base github.com/lapse/lapse/internal/base]
        client:
          files: ["${base-path}/client/*.go", "!$test"]
          list-mode: lax
          deny: *upwards
          allow: [*ttl, *model, *base, &rpc-lapsev1 github.com/lapse/lapse/rpc/lapsev1]
        fsm:
          files: ["${base-path}/fsm/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow: [*ttl, *model, *base, &fsm github.com/lapse/lapse/fsm]
        cluster:
          files: ["${base-path}/cluster/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow: [*ttl, *model, *base]
        consensus:
          files: ["${base-path}/internal/consensus/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow: [*ttl, *model, *base, &cluster github.com/lapse/lapse/cluster, &consensus github.com/lapse/lapse/internal/consensus]
        node:
          files: ["${base-path}/node/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow: [*ttl, *model, *base, *fsm, *cluster, *consensus, &node github.com/lapse/lapse/node]
        # A door reaches the cluster and the log only through the node.
        doors:
          files: ["${base-path}/rpc/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow: [*ttl, *model, *base, *fsm, *node, &rpc github.com/lapse/lapse/rpc]
        other-doors:
          files: ["${base-path}/rpc/redis/**", "${base-path}/rpc/dynamodb/**", "${base-path}/rpc/mongodb/validator/**", "!$test"]
          deny: [{pkg: github.com/lapse/lapse/rpc/mongodb$, desc: "what doors share goes in a package below them"}]
        server:
          files: ["${base-path}/internal/server/**", "${base-path}/internal/offline/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow: [*ttl, *model, *base, *fsm, *cluster, *consensus, *node, *rpc]
        importer:
          files: ["${base-path}/internal/importer/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow: [*ttl, *model, &client github.com/lapse/lapse/client$, github.com/lapse/lapse/internal/importer]
        migrate:
          files: ["${base-path}/internal/migrate/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow: [*ttl, *model, *base, *client, github.com/lapse/lapse/internal/migrate]
        testkit:
          files: ["${base-path}/testkit/**", "${base-path}/jepsen/**", "${base-path}/client/lapsetest/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow: [*ttl, *model, *base, *client, *rpc-lapsev1, &server github.com/lapse/lapse/internal/server, &testkit github.com/lapse/lapse/testkit, &jepsen github.com/lapse/lapse/jepsen]
        apply:
          files: ["${base-path}/fsm/**", "!${base-path}/fsm/query/**", "!$test"]
          deny: [{pkg: github.com/lapse/lapse/fsm/query, desc: "what a log entry does must not depend on how a query is planned"}]
        raft:
          files: ["$all", "!${base-path}/internal/consensus/**", "!$test"]
          deny: [{pkg: github.com/hashicorp/raft, desc: "only internal/consensus uses Raft, behind its guards"}]
        light-client:
          files: ["${base-path}/client/*.go", "${base-path}/model/document/*.go", "${base-path}/rpc/lapsev1/*.go", "!$test"]
          deny:
            - {pkg: github.com/hashicorp, desc: the client compiles no Raft}
            - {pkg: github.com/cockroachdb, desc: the client compiles no Pebble}
            - {pkg: github.com/prometheus, desc: the client compiles no Prometheus}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
