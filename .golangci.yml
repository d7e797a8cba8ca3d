version: "2"

run:
  build-tags: [e2e, ecosystem, sim, smoke]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        # The packages under controllers/internal are in an order, and none imports a later one.
        before-terms:
          files: ["**/controllers/internal/cause/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/terms}]
        before-object:
          files: ["**/controllers/internal/{secret,cause,terms}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/object}]
        before-proof:
          files: ["**/controllers/internal/{secret,cause,terms,object}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/proof}]
        before-read:
          files: ["**/controllers/internal/{secret,cause,terms,object,proof}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/read}]
        before-effect:
          files: ["**/controllers/internal/{secret,cause,terms,object,proof,read}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/effect}]
        before-workload:
          files: ["**/controllers/internal/{secret,cause,terms,object,proof,read,effect}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/workload}]
        before-decide:
          files: ["**/controllers/internal/{secret,cause,terms,object,proof,read,effect,workload}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/decide}]
        before-report:
          files: ["**/controllers/internal/{secret,cause,terms,object,proof,read,effect,workload,decide}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/report}]
        before-named:
          files: ["**/controllers/internal/{secret,cause,terms,object,proof,read,effect,workload,decide,report}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/named}]
        before-backend:
          files: ["**/controllers/internal/{secret,cause,terms,object,proof,read,effect,workload,decide,report,named}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/backend}]
        before-binding:
          files: ["**/controllers/internal/{secret,cause,terms,object,proof,read,effect,workload,decide,report,named,backend}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/binding}]
        before-kube:
          files: ["**/controllers/internal/{secret,cause,terms,object,proof,read,effect,workload,decide,report,named,backend,binding}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/kube}]
        before-claim:
          files: ["**/controllers/internal/{secret,cause,terms,object,proof,read,effect,workload,decide,report,named,backend,binding,kube}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/claim}]
        before-route:
          files: ["**/controllers/internal/{secret,cause,terms,object,proof,read,effect,workload,decide,report,named,backend,binding,kube,claim}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/route}]
        before-lockstatus:
          files: ["**/controllers/internal/{secret,cause,terms,object,proof,read,effect,workload,decide,report,named,backend,binding,kube,claim,route}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/lockstatus}]
        before-database:
          files: ["**/controllers/internal/{secret,cause,terms,object,proof,read,effect,workload,decide,follow}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/database}]
        before-wiring:
          files: ["**/controllers/internal/*/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/controllers/internal/wiring}]
        pure:
          files: ["**/controllers/internal/{secret,cause,terms,object,proof,read,effect,workload,decide}/*.go", "!$test"]
          deny:
            - {pkg: dblock.dev/dblock/internal/ledger/, desc: decisions use no client}
            - {pkg: github.com/jackc, desc: decisions use no client}
            - {pkg: github.com/go-sql-driver, desc: decisions use no client}
            - {pkg: k8s.io/client-go, desc: decisions use no client}
            - {pkg: sigs.k8s.io/controller-runtime, desc: decisions use no client}
            - {pkg: k8s.io/utils/clock, desc: decisions are told the time}
        # The ledger's packages are in an order too: see internal/ledger/doc.go.
        ledger-bottom:
          files: ["**/internal/ledger/*.go", "**/internal/ledger/{schema,mirror}/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/internal/ledger/}]
        ledger-session:
          files: ["**/internal/ledger/session/*.go", "!$test"]
          deny: [{pkg: dblock.dev/dblock/internal/ledger/mirror, desc: the session sees rows only through its interface Claims}]
        plugin-flags:
          files: ["**/cmd/kubectl-dblock/internal/*/*.go"]
          deny: [{pkg: github.com/spf13/cobra, desc: flags belong to package main}]
        plugin-commands:
          files: ["**/cmd/kubectl-dblock/internal/*/*.go", "!$test"]
          deny:
            - {pkg: dblock.dev/dblock/cmd/kubectl-dblock/internal/hold, desc: only package main imports a command's package}
            - {pkg: dblock.dev/dblock/cmd/kubectl-dblock/internal/explain, desc: only package main imports a command's package}
            - {pkg: dblock.dev/dblock/cmd/kubectl-dblock/internal/show, desc: only package main imports a command's package}
            - {pkg: dblock.dev/dblock/cmd/kubectl-dblock/internal/admin, desc: only package main imports a command's package}
        plugin-pure:
          files: ["**/cmd/kubectl-dblock/internal/{objects,exit,render}/*.go", "!$test"]
          deny:
            - {pkg: dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster, desc: these use no client}
            - {pkg: k8s.io/client-go, desc: these use no client}
            - {pkg: sigs.k8s.io/controller-runtime, desc: these use no client}
    forbidigo:
      forbid:
        - {pattern: '^(time|metav1)\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$', msg: decisions are told the time}
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - {linters: [forbidigo], path-except: controllers/internal/(cause|terms|object|proof|read|effect|workload|decide)/}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [dblock.dev/dblock]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
