# Code generated from promx/alerts.yml; DO NOT EDIT. It has the names of otelx's series.
# Prometheus alerts for Galley's pools. Needs Prometheus 2.42 or later.
#
# Every alert is about one pool of one job, over all of its instances. The times
# given here assume a scrape every 15 seconds. docs/alerts.md is the runbook.
# The rules work with counters that are split by task, and with those that are not.
groups:
  - name: executor
    interval: 15s
    rules:
      # A target that is scraped once a minute has no rate over one minute, and a
      # missed scrape would start every "for" again. So its last two samples stand
      # in, for as long as it is listed here. One that is scraped often is not
      # listed once it has gone, so that its last moment is not drawn out.
      - record: instance_pool:executor_scraped:present
        expr: |
          executor_task_submitted_total
          or count_over_time(executor_task_submitted_total[5m]) <= 10
            and present_over_time(executor_task_submitted_total[150s])

      - record: job_pool:executor_tasks_submitted:rate1m
        expr: |
          sum by (job, executor_pool_name) (
            rate(executor_task_submitted_total[1m])
            or irate(executor_task_submitted_total[5m]) and instance_pool:executor_scraped:present
          )

      # The tasks that overload failed: refused, shed, expired, or late after a
      # long wait. Those refused as closed or canceled are left out, because every
      # deploy has them.
      - record: job_pool:executor_tasks_unserved:increase5m
        expr: |
          sum by (job, executor_pool_name) (
            increase(executor_task_rejected_total{executor_reason="full"}[5m])
            or increase(executor_task_dropped_total{executor_reason=~"shed|expired"}[5m])
            or increase(executor_task_late_total[5m])
          )

      - record: job_pool:executor_tasks_unserved:rate1m
        expr: |
          sum by (job, executor_pool_name) (
            rate(executor_task_rejected_total{executor_reason="full"}[1m])
            or rate(executor_task_dropped_total{executor_reason=~"shed|expired"}[1m])
            or rate(executor_task_late_total[1m])
            or (
              irate(executor_task_rejected_total{executor_reason="full"}[5m])
              or irate(executor_task_dropped_total{executor_reason=~"shed|expired"}[5m])
              or irate(executor_task_late_total[5m])
            ) and ignoring (executor_reason, executor_task_name) instance_pool:executor_scraped:present
          )

      # The three alerts that page come in the order of what they explain. Each
      # stands down while one above it fires, so that one trouble pages once.

      # The pool has waited 30 seconds already.
      - alert: ExecutorDeadlocked
        expr: sum by (job, executor_pool_name) (executor_pool_deadlocked) > 0
        keep_firing_for: 3m
        labels:
          severity: critical
        annotations:
          summary: Pool {{ $labels.executor_pool_name }} of {{ $labels.job }} is deadlocked.
          description: Find "pool deadlocked" in its log. It says who waits for whom.
          runbook: docs/alerts.md#executordeadlocked

      # The long window and the count say that it matters, the short window that
      # it still goes on. A burst of 30 seconds, however tall, has left the short
      # window before "for" runs out.
      - alert: ExecutorRejectionSpike
        expr: |
          job_pool:executor_tasks_unserved:rate1m / job_pool:executor_tasks_submitted:rate1m > 0.05
          and job_pool:executor_tasks_unserved:increase5m
            / sum by (job, executor_pool_name) (increase(executor_task_submitted_total[5m])) > 0.05
          and job_pool:executor_tasks_unserved:increase5m >= 15
          unless on (job, executor_pool_name) ALERTS{alertname="ExecutorDeadlocked"}
        for: 90s
        keep_firing_for: 3m
        labels:
          severity: critical
        annotations:
          summary: Pool {{ $labels.executor_pool_name }} of {{ $labels.job }} is overloaded, and its callers are not served.
          description: Find "task rejected" or "task dropped" in its log. held_by names the tasks that hold the workers.
          runbook: docs/alerts.md#executorrejectionspike

      # Overload that fails nothing, in its three forms: tasks keep finding the
      # pool full; submitters are blocked at every scrape, and so submit nothing
      # more; a queue that is too long to fill holds old tasks, and lacks workers.
      # A pause explains the first two, and its tasks do not wait for a worker.
      - alert: ExecutorSaturated
        expr: |
          (
            sum by (job, executor_pool_name) (
              (
                rate(executor_pool_saturations_total[1m])
                or irate(executor_pool_saturations_total[5m]) and ignoring (executor_task_name) instance_pool:executor_scraped:present
              ) unless ignoring (executor_task_name) max_over_time(executor_pool_paused[3m]) > 0
            ) / job_pool:executor_tasks_submitted:rate1m > 0.05
            and sum by (job, executor_pool_name) (increase(executor_pool_saturations_total[5m])) >= 15
            or max by (job, executor_pool_name) (
              min_over_time(executor_submitter_blocked[3m]) > 0 unless max_over_time(executor_pool_paused[3m]) > 0
            )
            or max by (job, executor_pool_name) (
              last_over_time(executor_task_wait_max_age_seconds[150s]) > 60
              unless ignoring (executor_reason) min_over_time(executor_task_waiting{executor_reason="worker"}[150s]) == 0
            )
          )
          unless on (job, executor_pool_name) ALERTS{alertname=~"ExecutorDeadlocked|ExecutorRejectionSpike", alertstate="firing"}
        for: 5m
        keep_firing_for: 3m
        labels:
          severity: critical
        annotations:
          summary: Pool {{ $labels.executor_pool_name }} of {{ $labels.job }} cannot keep up with its tasks.
          description: Find "pool full" in its log. held_by names the tasks that hold the workers.
          runbook: docs/alerts.md#executorsaturated

      # increase misses an error that is lost before the first scrape, or while
      # the target is out of reach. The second clause finds any count of a young
      # pool, the third one that is not what it was, and the fourth that of a task
      # name that is new. The caller of a shadowed error has another.
      - alert: ExecutorErrorsLost
        expr: |
          group by (job, executor_pool_name) (
            increase(executor_error_lost_total{executor_reason!="shadowed"}[15m]) > 0
            or last_over_time(executor_error_lost_total{executor_reason!="shadowed"}[15m]) > 0
              and ignoring (executor_reason, executor_task_name) last_over_time(executor_pool_uptime_seconds[15m]) < 900
            or (last_over_time(executor_error_lost_total{executor_reason!="shadowed"}[15m]) > 0)
              != last_over_time(executor_error_lost_total{executor_reason!="shadowed"}[6h] offset 15m)
            or (
              last_over_time(executor_error_lost_total{executor_reason!="shadowed"}[15m]) > 0
              unless last_over_time(executor_error_lost_total[6h] offset 15m)
            ) and ignoring (executor_reason, executor_task_name) last_over_time(executor_pool_uptime_seconds[6h] offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: A task of pool {{ $labels.executor_pool_name }} of {{ $labels.job }} failed, and no caller got the error.
          description: Find its log lines with the reason unhandled or unread. They name the task and the error.
          runbook: docs/alerts.md#executorerrorslost

      - alert: ExecutorRetryStorm
        expr: |
          sum by (job, executor_pool_name) (increase(executor_task_retried_total[5m])) >= 50
          and sum by (job, executor_pool_name) (increase(executor_task_retried_total[5m]))
            / sum by (job, executor_pool_name) (increase(executor_task_submitted_total[5m])) > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.executor_pool_name }} of {{ $labels.job }} spends much of its work on retries.
          description: Find "task will be retried" in its log. It has the task, its key and the error.
          runbook: docs/alerts.md#executorretrystorm

      - alert: ExecutorPaused
        expr: sum by (job, executor_pool_name) (last_over_time(executor_pool_paused[150s])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.executor_pool_name }} of {{ $labels.job }} has been paused for half an hour.
          description: Nothing starts until something calls Resume.
          runbook: docs/alerts.md#executorpaused

      # Drops that a caller or a shutdown asked for are left out.
      - alert: ExecutorTasksDropped
        expr: |
          sum by (job, executor_pool_name) (increase(executor_task_dropped_total{executor_reason=~"discarded|evicted|expired|shed|limiter"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.executor_pool_name }} of {{ $labels.job }} keeps dropping tasks that it accepted.
          description: Find "task dropped" in its log. held_by names the tasks that hold the workers.
          runbook: docs/alerts.md#executortasksdropped

      # The pool has applied its own threshold already.
      - alert: ExecutorTaskStuck
        expr: sum by (job, executor_pool_name) (executor_task_stuck) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A task of pool {{ $labels.executor_pool_name }} of {{ $labels.job }} is stuck.
          description: Find "task stuck" in its log. It has the task's name and stack.
          runbook: docs/alerts.md#executortaskstuck

      # An average, so that a large fleet does not alert for its size alone.
      - alert: ExecutorWorkerChurn
        expr: |
          avg by (job, executor_pool_name) (increase(executor_worker_stopped_total{executor_reason="idle"}[10m])) >= 10
          and avg by (job, executor_pool_name) (increase(executor_worker_started_total[10m])) >= 10
        for: 30m
        labels:
          severity: info
        annotations:
          summary: Pool {{ $labels.executor_pool_name }} of {{ $labels.job }} reaps workers and starts them again, over and over.
          description: Raise its keep-alive or its core size.
          runbook: docs/alerts.md#executorworkerchurn
