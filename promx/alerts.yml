# Prometheus alerts for Galley's pools. Needs Prometheus 2.42 or later.
#
# Every alert is about one pool of one job, over all of its instances. Samples may
# be scraped or pushed, every 15 to 60 seconds. docs/alerts.md is the runbook.
# The rules work with counters that are split by task, and with those that are not.
groups:
  - name: executor
    interval: 15s
    rules:
      # The pools that have a recent sample. A process that pushes leaves no stale
      # marker when it exits, so its last sample would stay current for 5 minutes.
      # Where this series gates a condition, "for" is 75 seconds longer than what
      # the samples must show, so that a last sample cannot satisfy it.
      - record: instance_pool:executor_scraped:present
        expr: present_over_time(executor_tasks_submitted_total[70s])

      # With a sample a minute there is no rate over one minute, so the last two
      # samples are used, until the older one is 130 seconds old.
      - record: job_pool:executor_tasks_submitted:rate1m
        expr: |
          sum by (job, pool) (
            rate(executor_tasks_submitted_total[1m])
            or irate(executor_tasks_submitted_total[130s]) and instance_pool:executor_scraped:present
          )

      # The tasks that failed because of overload: rejected, dropped by the policy, shed,
      # expired, or late after a long wait. Those rejected as closed or canceled are
      # excluded, because every deploy has them.
      - record: job_pool:executor_tasks_unserved:increase5m
        expr: |
          sum by (job, pool) (
            increase(executor_tasks_rejected_total{reason="full"}[5m])
            or increase(executor_tasks_dropped_total{reason=~"discarded|evicted|expired|shed"}[5m])
            or increase(executor_tasks_late_total[5m])
          )

      - record: job_pool:executor_tasks_unserved:rate1m
        expr: |
          sum by (job, pool) (
            rate(executor_tasks_rejected_total{reason="full"}[1m])
            or rate(executor_tasks_dropped_total{reason=~"discarded|evicted|expired|shed"}[1m])
            or rate(executor_tasks_late_total[1m])
            or (
              irate(executor_tasks_rejected_total{reason="full"}[130s])
              or irate(executor_tasks_dropped_total{reason=~"discarded|evicted|expired|shed"}[130s])
              or irate(executor_tasks_late_total[130s])
            ) and ignoring (reason, task) instance_pool:executor_scraped:present
          )

      # The tasks that wait for a worker: those queued for one, those of blocked
      # submitters, and those that CallerRuns runs beyond max. A wrapped pool has
      # only the first term, and a paused pool has no backlog.
      - record: instance_pool:executor_backlog:tasks
        expr: |
          sum without (reason) (
            executor_tasks_waiting{reason="worker"}
            or executor_submitters_blocked + clamp_min(executor_tasks_running - executor_workers_max, 0)
              unless executor_paused > 0
          )

      # How far the backlog is above its earlier peak. One that only fluctuates
      # rarely exceeds that peak, and a single step does so for 150 seconds.
      - record: instance_pool:executor_backlog:growth150s
        expr: |
          last_over_time(instance_pool:executor_backlog:tasks[150s])
          - max_over_time(instance_pool:executor_backlog:tasks[10m] offset 150s)

      # The three alerts that page are ordered from cause to symptom. Each is
      # suppressed while one above it fires, so that one incident pages once.

      # The pool has waited 30 seconds already.
      - alert: ExecutorDeadlocked
        expr: sum by (job, pool) (executor_deadlocked and instance_pool:executor_scraped:present) > 0
        keep_firing_for: 3m
        labels:
          severity: critical
        annotations:
          summary: Pool {{ $labels.pool }} of {{ $labels.job }} is deadlocked.
          description: Find "pool deadlocked" in its log. It lists the waits of the deadlock.
          runbook: docs/alerts.md#executordeadlocked

      # A burst of 30 seconds appears in the rates for at most 130, whether or not the
      # process then exits. The minimum is 3 tasks a minute: the rate reaches it
      # sooner, and the count is less noisy.
      - alert: ExecutorRejectionSpike
        expr: |
          job_pool:executor_tasks_unserved:rate1m / job_pool:executor_tasks_submitted:rate1m > 0.05
          and (job_pool:executor_tasks_unserved:rate1m >= 0.05 or job_pool:executor_tasks_unserved:increase5m >= 15)
          unless on (job, pool) ALERTS{alertname="ExecutorDeadlocked"}
        for: 135s
        keep_firing_for: 3m
        labels:
          severity: critical
        annotations:
          summary: Pool {{ $labels.pool }} of {{ $labels.job }} is overloaded, and its callers are not served.
          description: Find "task rejected" or "task dropped" in its log. held_by names the tasks that hold the workers.
          runbook: docs/alerts.md#executorrejectionspike

      # A pool that is only full is healthy: a batch job keeps it so. This fires for
      # a backlog that has grown three times in a row, and for one during which no
      # task has completed. A running task that is not stuck counts as progress, except
      # in a wrapped pool: an observed errgroup reports no task as stuck.
      # Each instance is evaluated separately, so that staggered batch jobs do not
      # add up to growth.
      - alert: ExecutorSaturated
        expr: |
          group by (job, pool) (
            (
              instance_pool:executor_backlog:growth150s >= 5
                and instance_pool:executor_backlog:growth150s offset 150s >= 5
                and instance_pool:executor_backlog:growth150s offset 5m >= 5
              or min_over_time(instance_pool:executor_backlog:tasks[10m]) > 0
                and instance_pool:executor_backlog:tasks offset 10m
                unless ignoring (outcome, task) increase(executor_tasks_completed_total[10m]) > 0
                unless (executor_tasks_running > executor_tasks_stuck and executor_workers_max)
            ) and instance_pool:executor_scraped:present
          )
          unless on (job, pool) ALERTS{alertname=~"ExecutorDeadlocked|ExecutorRejectionSpike", alertstate="firing"}
        for: 75s
        keep_firing_for: 3m
        labels:
          severity: critical
        annotations:
          summary: Pool {{ $labels.pool }} of {{ $labels.job }} receives tasks faster than it completes them.
          description: Find "pool full" or "task stuck" in its log. They name the tasks that hold the workers.
          runbook: docs/alerts.md#executorsaturated

      # increase misses an error that is lost before the first scrape, or while
      # the target is unreachable. The second clause finds any count of a new pool,
      # the third a count that has changed, and the fourth the count of a new task
      # name. The caller of a shadowed error has another.
      - alert: ExecutorErrorsLost
        expr: |
          group by (job, pool) (
            increase(executor_errors_lost_total{reason!="shadowed"}[15m]) > 0
            or last_over_time(executor_errors_lost_total{reason!="shadowed"}[15m]) > 0
              and ignoring (reason, task) last_over_time(executor_uptime_seconds[15m]) < 900
            or (last_over_time(executor_errors_lost_total{reason!="shadowed"}[15m]) > 0)
              != last_over_time(executor_errors_lost_total{reason!="shadowed"}[6h] offset 15m)
            or (
              last_over_time(executor_errors_lost_total{reason!="shadowed"}[15m]) > 0
              unless last_over_time(executor_errors_lost_total[6h] offset 15m)
            ) and ignoring (reason, task) last_over_time(executor_uptime_seconds[6h] offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: A task of pool {{ $labels.pool }} of {{ $labels.job }} failed, and no caller got the error.
          description: Find its log lines with the reason unhandled or unread. They name the task and the error.
          runbook: docs/alerts.md#executorerrorslost

      - alert: ExecutorRetryStorm
        expr: |
          sum by (job, pool) (increase(executor_tasks_retried_total[5m])) >= 50
          and sum by (job, pool) (increase(executor_tasks_retried_total[5m]))
            / sum by (job, pool) (increase(executor_tasks_submitted_total[5m])) > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} of {{ $labels.job }} spends much of its work on retries.
          description: Find "task will be retried" in its log. It has the task, its key and the error.
          runbook: docs/alerts.md#executorretrystorm

      # The window spans a missed sample, and "for" is half an hour plus the window.
      - alert: ExecutorPaused
        expr: sum by (job, pool) (last_over_time(executor_paused[150s])) > 0
        for: 32m30s
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} of {{ $labels.job }} has been paused for half an hour.
          description: Nothing starts until something calls Resume.
          runbook: docs/alerts.md#executorpaused

      # Drops that a caller or a shutdown requested are excluded.
      - alert: ExecutorTasksDropped
        expr: |
          sum by (job, pool) (increase(executor_tasks_dropped_total{reason=~"discarded|evicted|expired|shed|limiter"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} of {{ $labels.job }} keeps dropping tasks that it accepted.
          description: Find "task dropped" in its log. held_by names the tasks that hold the workers.
          runbook: docs/alerts.md#executortasksdropped

      # The pool has applied its own threshold already. keep_firing_for spans a missed sample.
      - alert: ExecutorTaskStuck
        expr: sum by (job, pool) (executor_tasks_stuck and instance_pool:executor_scraped:present) > 0
        for: 135s
        keep_firing_for: 90s
        labels:
          severity: warning
        annotations:
          summary: A task of pool {{ $labels.pool }} of {{ $labels.job }} is stuck.
          description: Find "task stuck" in its log. It has the task's name and stack.
          runbook: docs/alerts.md#executortaskstuck

      # An average, so that a large fleet does not alert for its size alone.
      - alert: ExecutorWorkerChurn
        expr: |
          avg by (job, pool) (increase(executor_workers_stopped_total{reason="idle"}[10m])) >= 10
          and avg by (job, pool) (increase(executor_workers_started_total[10m])) >= 10
        for: 30m
        labels:
          severity: info
        annotations:
          summary: Pool {{ $labels.pool }} of {{ $labels.job }} repeatedly reaps and restarts workers.
          description: Raise its keep-alive or its core size.
          runbook: docs/alerts.md#executorworkerchurn
