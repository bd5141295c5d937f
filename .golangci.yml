version: "2"

run:
  timeout: 10m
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
    # Imports point one way: cmd → rpc → node → {cluster, fsm} → ttl.
    depguard:
      rules:
        client:
          files: ["**/client/*.go", "**/model/document/*.go", "**/rpc/lapsev1/*.go", "!$test"]
          deny:
            - {pkg: github.com/hashicorp, desc: the client compiles no Raft}
            - {pkg: github.com/cockroachdb, desc: the client compiles no Pebble}
            - {pkg: github.com/prometheus, desc: the client compiles no Prometheus}
            - {pkg: github.com/lapse/lapse/node/metrics, desc: the client compiles no Prometheus}
        ttl:
          files: ["**/ttl/*.go", "!$test"]
          allow: [$gostd]
        leaves:
          files: ["**/internal/**", "!**/jepsen/demo/**", "!**/internal/importer/**", "!**/node/metrics/**", "!**/internal/offline/**", "!**/internal/server/**", "!**/testkit/testcluster/**", "!**/examples/**", "!**/rpc/**", "!$test"]
          deny:
            - {pkg: github.com/lapse/lapse/client, desc: imports point one way}
            - {pkg: github.com/lapse/lapse/cluster, desc: imports point one way}
            - {pkg: github.com/lapse/lapse/fsm, desc: imports point one way}
            - {pkg: github.com/lapse/lapse/node, desc: imports point one way}
            - {pkg: github.com/lapse/lapse/rpc, desc: imports point one way}
            - {pkg: github.com/lapse/lapse/node/metrics, desc: imports point one way}
            - {pkg: github.com/lapse/lapse/internal/offline, desc: imports point one way}
            - {pkg: github.com/lapse/lapse/internal/server, desc: imports point one way}
        below-node:
          files: ["**/fsm/*.go", "**/cluster/*.go", "**/internal/offline/*.go", "!$test"]
          deny:
            - {pkg: github.com/lapse/lapse/cluster, desc: imports point one way}
            - {pkg: github.com/lapse/lapse/node, desc: imports point one way}
            - {pkg: github.com/lapse/lapse/rpc, desc: imports point one way}
            - {pkg: github.com/lapse/lapse/client, desc: imports point one way}
            - {pkg: github.com/lapse/lapse/node/metrics, desc: imports point one way}
        cluster:
          files: ["**/cluster/*.go", "!$test"]
          deny:
            - {pkg: github.com/lapse/lapse/fsm, desc: imports point one way}
        node:
          files: ["**/node/*.go", "**/node/metrics/*.go", "!$test"]
          deny:
            - {pkg: github.com/lapse/lapse/rpc, desc: imports point one way}
            - {pkg: github.com/lapse/lapse/client, desc: imports point one way}
        doors:
          files: ["**/rpc/**", "!$test"]
          deny:
            - {pkg: github.com/lapse/lapse/client, desc: imports point one way}
            - {pkg: github.com/lapse/lapse/cluster, desc: imports point one way}
            - {pkg: github.com/lapse/lapse/internal/consensus/logstore, desc: imports point one way}
            - {pkg: github.com/lapse/lapse/internal/server, desc: imports point one way}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
