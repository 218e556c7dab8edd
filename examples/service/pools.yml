# Settings for the service's pools: go run ./examples/service -pools examples/service/pools.yml
# Send SIGHUP after a change. docs/pool.md lists the fields.
thumbnails:
  core: 2
  max: 8
  eagerGrowth: true
  keepAlive: 30s
  queue: 16
  policy: abort
archive:
  queue: 1000
  stuckAfter: 1m
