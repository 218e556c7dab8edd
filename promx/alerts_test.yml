# Run with: promtool test rules promx/alerts_test.yml
#
# There are four samples to a minute, so 0+150x40 is ten tasks a second for ten
# minutes. A negative case checks that no alert fired at any time.
#
# promtool's run time depends on the number of evaluations more than on the number of
# series. So cases with the same assertions share a test group, each as a separate job.
rule_files: [alerts.yml]
evaluation_interval: 15s

tests:
  # ExecutorRejectionSpike

  - name: a 30% spike from 10m to 30m fires within 3 minutes and clears within 10
    interval: 15s
    input_series:
      - series: &submitted executor_tasks_submitted_total{job="web", instance="a", pool="mail"}
        values: 0+150x180
      - series: &full executor_tasks_rejected_total{job="web", instance="a", pool="mail", reason="full"}
        values: 0x39 0+45x80 3600x59
    alert_rule_test:
      - {eval_time: 11m, alertname: ExecutorRejectionSpike}
      # The margin of 30 seconds is for a delayed scrape and a delayed evaluation.
      - eval_time: 12m30s
        alertname: ExecutorRejectionSpike
        exp_alerts: &spike
          - exp_labels: {job: web, pool: mail, severity: critical}
            exp_annotations:
              summary: Pool mail of web is overloaded, and its callers are not served.
              description: Find "task rejected" or "task dropped" in its log. held_by names the tasks that hold the workers.
              runbook: docs/alerts.md#executorrejectionspike
      - {eval_time: 33m, alertname: ExecutorRejectionSpike, exp_alerts: *spike}
      - {eval_time: 34m, alertname: ExecutorRejectionSpike}

  - name: a spike fires as fast at one task a second
    interval: 15s
    input_series:
      - {series: *submitted, values: 0+15x60}
      - {series: *full, values: 0x39 0+4.5x20}
    alert_rule_test:
      - {eval_time: 12m30s, alertname: ExecutorRejectionSpike, exp_alerts: *spike}

  - name: a spike fires when scraped once a minute
    interval: 1m
    input_series:
      - {series: *submitted, values: 0+600x15}
      - {series: *full, values: 0x9 0+180x5}
    alert_rule_test:
      - {eval_time: 13m15s, alertname: ExecutorRejectionSpike, exp_alerts: *spike}
      - {eval_time: 13m45s, alertname: ExecutorRejectionSpike, exp_alerts: *spike}

  - name: failures that fluctuate around the minimum rate fire by their count
    interval: 15s
    input_series:
      - {series: *submitted, values: 0+1x44}
      - {series: *full, values: 0+1x7 7+1x7 14+1x7 21+1x7 28+1x7 35+1x4}
    alert_rule_test:
      - {eval_time: 11m, alertname: ExecutorRejectionSpike, exp_alerts: *spike}

  - name: instances are summed into one alert, which other pools and jobs do not affect
    interval: 15s
    input_series:
      # Either instance alone is below the minimum count.
      - {series: *submitted, values: 0+2x60}
      - {series: *full, values: 0+0.5x60}
      - series: &submitted_b executor_tasks_submitted_total{job="web", instance="b", pool="mail"}
        values: 0+2x60
      - series: executor_tasks_rejected_total{job="web", instance="b", pool="mail", reason="full"}
        values: 0+0.5x60
      - series: executor_tasks_submitted_total{job="web", instance="a", pool="images"}
        values: 0+9000x60
      - series: executor_tasks_rejected_total{job="web", instance="a", pool="images", reason="full"}
        values: 0x60
      - series: executor_tasks_submitted_total{job="batch", instance="c", pool="mail"}
        values: 0+9000x60
      - series: executor_tasks_rejected_total{job="batch", instance="c", pool="mail", reason="full"}
        values: 0x60
    alert_rule_test:
      - {eval_time: 10m, alertname: ExecutorRejectionSpike, exp_alerts: *spike}

  - name: a spike keeps firing through a restart
    interval: 15s
    input_series:
      - {series: *submitted, values: 0+150x40 stale _x5 0+150x40}
      - {series: *full, values: 0+45x40 stale _x5 0+45x40}
    alert_rule_test:
      - {eval_time: 11m15s, alertname: ExecutorRejectionSpike, exp_alerts: *spike}
      - {eval_time: 12m30s, alertname: ExecutorRejectionSpike, exp_alerts: *spike}

  # ExecutorErrorsLost

  - name: one lost error fires at once, for 15 minutes
    interval: 15s
    input_series:
      - series: &lost executor_errors_lost_total{job="web", instance="a", pool="mail", reason="unhandled"}
        values: 0x79 1x80
    alert_rule_test:
      - {eval_time: 19m45s, alertname: ExecutorErrorsLost}
      - eval_time: 20m
        alertname: ExecutorErrorsLost
        exp_alerts: &lost_alert
          - exp_labels: {job: web, pool: mail, severity: warning}
            exp_annotations:
              summary: A task of pool mail of web failed, and no caller got the error.
              description: &lost_description Find its log lines with the reason unhandled or unread. They name the task and the error.
              runbook: &lost_runbook docs/alerts.md#executorerrorslost
      - {eval_time: 34m30s, alertname: ExecutorErrorsLost, exp_alerts: *lost_alert}
      - {eval_time: 35m, alertname: ExecutorErrorsLost}

  - name: each of these lost errors fires from 20m for 15 minutes
    interval: 15s
    input_series:
      # Errors of both reasons on two instances are one alert.
      - series: executor_errors_lost_total{job="two-reasons", instance="a", pool="mail", reason="unhandled"}
        values: 0x79 1x80
      - series: executor_errors_lost_total{job="two-reasons", instance="b", pool="mail", reason="unread"}
        values: 0x79 3x80

      # An error lost before the first scrape fires.
      - series: executor_uptime_seconds{job="first-scrape", instance="a", pool="mail"}
        values: _x80 5+15x80
      - series: executor_errors_lost_total{job="first-scrape", instance="a", pool="mail", reason="unhandled"}
        values: _x80 1x80

      # An error lost by a process that is scraped only once fires.
      - series: executor_uptime_seconds{job="one-scrape", instance="a", pool="mail"}
        values: _x80 5 stale
      - series: executor_errors_lost_total{job="one-scrape", instance="a", pool="mail", reason="unhandled"}
        values: _x80 1 stale

      # An error lost just after a restart to a lower count fires.
      - series: executor_errors_lost_total{job="lower-count", instance="a", pool="mail", reason="unhandled"}
        values: 5x79 1x80

      # A restart to the same count is detected by the uptime.
      - series: executor_uptime_seconds{job="same-count", instance="a", pool="mail"}
        values: 1000+15x79 5+15x80
      - series: executor_errors_lost_total{job="same-count", instance="a", pool="mail", reason="unhandled"}
        values: 1x160

      # An error lost during a long gap in the scrapes fires.
      - series: executor_errors_lost_total{job="scrape-gap", instance="a", pool="mail", reason="unhandled"}
        values: 0x3 stale _x75 1x80
    alert_rule_test:
      - {eval_time: 19m45s, alertname: ExecutorErrorsLost}
      - eval_time: 21m
        alertname: ExecutorErrorsLost
        exp_alerts:
          - exp_labels: {job: two-reasons, pool: mail, severity: warning}
            exp_annotations:
              summary: A task of pool mail of two-reasons failed, and no caller got the error.
              description: *lost_description
              runbook: *lost_runbook
          - exp_labels: {job: first-scrape, pool: mail, severity: warning}
            exp_annotations:
              summary: A task of pool mail of first-scrape failed, and no caller got the error.
              description: *lost_description
              runbook: *lost_runbook
          - exp_labels: {job: one-scrape, pool: mail, severity: warning}
            exp_annotations:
              summary: A task of pool mail of one-scrape failed, and no caller got the error.
              description: *lost_description
              runbook: *lost_runbook
          - exp_labels: {job: lower-count, pool: mail, severity: warning}
            exp_annotations:
              summary: A task of pool mail of lower-count failed, and no caller got the error.
              description: *lost_description
              runbook: *lost_runbook
          - exp_labels: {job: same-count, pool: mail, severity: warning}
            exp_annotations:
              summary: A task of pool mail of same-count failed, and no caller got the error.
              description: *lost_description
              runbook: *lost_runbook
          - exp_labels: {job: scrape-gap, pool: mail, severity: warning}
            exp_annotations:
              summary: A task of pool mail of scrape-gap failed, and no caller got the error.
              description: *lost_description
              runbook: *lost_runbook
      - {eval_time: 36m, alertname: ExecutorErrorsLost}

  - name: an old error does not fire again after a long gap in the scrapes
    interval: 15s
    input_series:
      - {series: *lost, values: 1x3 stale _x95 1x80}
    alert_rule_test:
      - {eval_time: 26m, alertname: ExecutorErrorsLost}

  # ExecutorDeadlocked

  - name: a deadlock clears after its process exits with no stale marker
    interval: 15s
    input_series:
      - {series: *submitted, values: 5x40}
      - series: executor_deadlocked{job="web", instance="a", pool="mail"}
        values: 0x19 1x20
    promql_expr_test:
      - expr: count(ALERTS{alertname="ExecutorDeadlocked", alertstate="firing"})
        eval_time: 14m
        exp_samples: [{labels: '{}', value: 1}]
      - {expr: ALERTS, eval_time: 14m30s}

  # ExecutorSaturated

  - name: a queue that grows from 10m to 20m fires, and clears once it stops
    interval: 15s
    input_series:
      - {series: *submitted, values: 0+150x120}
      - series: &completed executor_tasks_completed_total{job="web", instance="a", pool="mail", outcome="success"}
        values: 0+100x120
      - series: &waiting executor_tasks_waiting{job="web", instance="a", pool="mail", reason="worker"}
        values: 0x39 0+50x39 2000x40
    alert_rule_test:
      - {eval_time: 16m15s, alertname: ExecutorSaturated}
      - eval_time: 16m30s
        alertname: ExecutorSaturated
        exp_alerts: &saturated
          - exp_labels: {job: web, pool: mail, severity: critical}
            exp_annotations:
              summary: Pool mail of web receives tasks faster than it completes them.
              description: Find "pool full" or "task stuck" in its log. They name the tasks that hold the workers.
              runbook: docs/alerts.md#executorsaturated
      - {eval_time: 25m, alertname: ExecutorSaturated, exp_alerts: *saturated}
      - {eval_time: 25m30s, alertname: ExecutorSaturated}

  - name: a backlog with no completion from 10m to 25m fires, and clears
    interval: 15s
    input_series:
      - {series: *submitted, values: 70x120}
      - {series: *completed, values: 60x99 61+1x20}
      - {series: *waiting, values: 0x39 1x80}
    alert_rule_test:
      - {eval_time: 20m45s, alertname: ExecutorSaturated}
      - {eval_time: 21m15s, alertname: ExecutorSaturated, exp_alerts: *saturated}
      - {eval_time: 28m, alertname: ExecutorSaturated}

  # ExecutorTasksDropped

  - name: a drop every few minutes fires, whichever instance and policy
    interval: 1m
    input_series:
      - series: executor_tasks_dropped_total{job="web", instance="a", pool="mail", reason="evicted"}
        values: 0x9 1x8 2x20
      - series: executor_tasks_dropped_total{job="web", instance="b", pool="mail", reason="expired"}
        values: 0x12 1x8 2x17
      - series: executor_tasks_dropped_total{job="web", instance="c", pool="mail", reason="discarded"}
        values: 0x15 1x23
    alert_rule_test:
      - {eval_time: 19m45s, alertname: ExecutorTasksDropped}
      - eval_time: 20m
        alertname: ExecutorTasksDropped
        exp_alerts:
          - exp_labels: {job: web, pool: mail, severity: warning}
            exp_annotations:
              summary: Pool mail of web keeps dropping tasks that it accepted.
              description: Find "task dropped" in its log. held_by names the tasks that hold the workers.
              runbook: docs/alerts.md#executortasksdropped
      - {eval_time: 27m, alertname: ExecutorTasksDropped}

  # ExecutorTaskStuck

  - name: stuck tasks fire until the last one ends
    interval: 15s
    input_series:
      - series: executor_tasks_stuck{job="web", instance="a", pool="mail"}
        values: 0x39 2x19 0x40
      - series: executor_tasks_stuck{job="web", instance="b", pool="mail"}
        values: 0x39 1x39 0x20
      - {series: *submitted, values: 5x100}
      - {series: *submitted_b, values: 5x100}
    alert_rule_test:
      - {eval_time: 12m, alertname: ExecutorTaskStuck}
      - eval_time: 12m15s
        alertname: ExecutorTaskStuck
        exp_alerts: &stuck_alert
          - exp_labels: {job: web, pool: mail, severity: warning}
            exp_annotations:
              summary: A task of pool mail of web is stuck.
              description: Find "task stuck" in its log. It has the task's name and stack.
              runbook: docs/alerts.md#executortaskstuck
      - {eval_time: 21m15s, alertname: ExecutorTaskStuck, exp_alerts: *stuck_alert}
      - {eval_time: 21m30s, alertname: ExecutorTaskStuck}

  # ExecutorWorkerChurn

  - name: four workers reaped and started every two minutes fire
    interval: 2m
    input_series:
      - series: executor_workers_stopped_total{job="web", instance="a", pool="mail", reason="idle"}
        values: 0+4x25
      - series: executor_workers_started_total{job="web", instance="a", pool="mail"}
        values: 4+4x25
    alert_rule_test:
      - {eval_time: 30m, alertname: ExecutorWorkerChurn}
      - eval_time: 40m
        alertname: ExecutorWorkerChurn
        exp_alerts:
          - exp_labels: {job: web, pool: mail, severity: info}
            exp_annotations:
              summary: Pool mail of web repeatedly reaps and restarts workers.
              description: Raise its keep-alive or its core size.
              runbook: docs/alerts.md#executorworkerchurn

  # Negative cases

  - name: no alert fires, with a sample every 15 seconds
    interval: 15s
    input_series:
      # A huge burst of 30 seconds, across three scrapes, does not fire.
      - series: executor_tasks_submitted_total{job="huge-burst", instance="a", pool="mail"}
        values: 0+150x40 16150 36300 46450+150x60
      - series: executor_tasks_rejected_total{job="huge-burst", instance="a", pool="mail", reason="full"}
        values: 0x40 10000 30000 40000x60

      # A burst just before an instance exits does not fire.
      - series: executor_tasks_submitted_total{job="burst-at-exit", instance="a", pool="mail"}
        values: 0+150x40 16000 stale
      - series: executor_tasks_rejected_total{job="burst-at-exit", instance="a", pool="mail", reason="full"}
        values: 0x40 9000 stale
      - series: executor_tasks_submitted_total{job="burst-at-exit", instance="b", pool="mail"}
        values: 0+150x80
      - series: executor_tasks_rejected_total{job="burst-at-exit", instance="b", pool="mail", reason="full"}
        values: 0x80

      # 10% for two minutes does not fire.
      - series: executor_tasks_submitted_total{job="two-minutes", instance="a", pool="mail"}
        values: 0+150x80
      - series: executor_tasks_rejected_total{job="two-minutes", instance="a", pool="mail", reason="full"}
        values: 0x39 0+15x8 120x31

      # A steady 4% does not fire.
      - series: executor_tasks_submitted_total{job="four-percent", instance="a", pool="mail"}
        values: 0+1500x80
      - series: executor_tasks_rejected_total{job="four-percent", instance="a", pool="mail", reason="full"}
        values: 0+60x80

      # Half of a few tasks does not fire.
      - series: executor_tasks_submitted_total{job="few-tasks", instance="a", pool="mail"}
        values: 0+1x80
      - series: executor_tasks_rejected_total{job="few-tasks", instance="a", pool="mail", reason="full"}
        values: 0+0.5x80

      # Tasks and workers ended by callers and shutdowns do not fire.
      - series: executor_tasks_submitted_total{job="deploy", instance="a", pool="mail"}
        values: 0+150x180
      - series: executor_tasks_rejected_total{job="deploy", instance="a", pool="mail", reason="full"}
        values: 0x180
      - series: executor_tasks_rejected_total{job="deploy", instance="a", pool="mail", reason="closed"}
        values: 0+40x180
      - series: executor_tasks_rejected_total{job="deploy", instance="a", pool="mail", reason="canceled"}
        values: 0+40x180
      - series: executor_tasks_dropped_total{job="deploy", instance="a", pool="mail", reason="stopped"}
        values: 0+30x180
      - series: executor_tasks_dropped_total{job="deploy", instance="a", pool="mail", reason="canceled"}
        values: 0+30x180
      - series: executor_workers_stopped_total{job="deploy", instance="a", pool="mail", reason="shutdown"}
        values: 0+9x180
      - series: executor_workers_stopped_total{job="deploy", instance="a", pool="mail", reason="done"}
        values: 0+9x180
      - series: executor_workers_started_total{job="deploy", instance="a", pool="mail"}
        values: 0+18x180

      # A restart that resets the counts of old failures does not fire.
      - series: executor_uptime_seconds{job="counter-reset", instance="a", pool="mail"}
        values: 86400+15x100 stale _ 0+15x78
      - series: executor_tasks_submitted_total{job="counter-reset", instance="a", pool="mail"}
        values: 90000+150x100 stale _ 0+150x78
      - series: executor_tasks_rejected_total{job="counter-reset", instance="a", pool="mail", reason="full"}
        values: 80000x100 stale _ 0x78
      - series: executor_errors_lost_total{job="counter-reset", instance="a", pool="mail", reason="unhandled"}
        values: 7x100 stale _ 0x78
      - series: executor_tasks_dropped_total{job="counter-reset", instance="a", pool="mail", reason="evicted"}
        values: 500x100 stale _ 0x78

      # A new instance that rejected and dropped tasks while it warmed up does not fire.
      - series: executor_tasks_submitted_total{job="warm-up", instance="a", pool="mail"}
        values: _x40 1000+150x80
      - series: executor_tasks_rejected_total{job="warm-up", instance="a", pool="mail", reason="full"}
        values: _x40 900x80
      - series: executor_tasks_dropped_total{job="warm-up", instance="a", pool="mail", reason="evicted"}
        values: _x40 50x80
      - series: executor_errors_lost_total{job="warm-up", instance="a", pool="mail", reason="unhandled"}
        values: _x40 0x80

      # Shadowed errors do not fire.
      - series: executor_uptime_seconds{job="shadowed", instance="a", pool="mail"}
        values: 0+15x160
      - series: executor_errors_lost_total{job="shadowed", instance="a", pool="mail", reason="shadowed"}
        values: 0+1x160

      # A new Prometheus fires nothing for the errors of an old pool, alongside a new one.
      - series: executor_uptime_seconds{job="new-prometheus", instance="a", pool="mail"}
        values: 1000+15x160
      - series: executor_errors_lost_total{job="new-prometheus", instance="a", pool="mail", reason="unhandled"}
        values: 3x160
      - series: executor_uptime_seconds{job="new-prometheus", instance="a", pool="images"}
        values: 0+15x160

      # Three minutes of growth do not fire.
      - series: executor_tasks_submitted_total{job="short-growth", instance="a", pool="mail"}
        values: 0+150x100
      - series: executor_tasks_completed_total{job="short-growth", instance="a", pool="mail", outcome="success"}
        values: 0+100x100
      - series: executor_tasks_waiting{job="short-growth", instance="a", pool="mail", reason="worker"}
        values: 0x39 0+50x12 600x47

      # One burst of drops does not fire.
      - series: executor_tasks_dropped_total{job="drop-burst", instance="a", pool="mail", reason="evicted"}
        values: 0x39 0+1000x8 8000x100

      # A task that ends just past the threshold does not fire.
      - series: executor_tasks_submitted_total{job="briefly-stuck", instance="a", pool="mail"}
        values: 5x80
      - series: executor_tasks_stuck{job="briefly-stuck", instance="a", pool="mail"}
        values: 0x39 1 1 1 0x40
    promql_expr_test: &no_alerts
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 45m

  - name: no alert fires, with a sample every minute
    interval: 1m
    input_series:
      # One burst of worker starts does not fire.
      - series: executor_workers_started_total{job="start-burst", instance="a", pool="mail"}
        values: 2x4 500x40
      - series: executor_workers_stopped_total{job="start-burst", instance="a", pool="mail", reason="idle"}
        values: 0x6 498x38

      # A large pool that shrinks slowly does not fire.
      - series: executor_workers_started_total{job="shrinking", instance="a", pool="mail"}
        values: 500x45
      - series: executor_workers_stopped_total{job="shrinking", instance="a", pool="mail", reason="idle"}
        values: 0+5x45

      # Low churn on each of several instances does not fire.
      - series: executor_workers_started_total{job="low-churn", instance="a", pool="mail"}
        values: 0+0.8x45
      - series: executor_workers_stopped_total{job="low-churn", instance="a", pool="mail", reason="idle"}
        values: 0+0.8x45
      - series: executor_workers_started_total{job="low-churn", instance="b", pool="mail"}
        values: 0+0.8x45
      - series: executor_workers_stopped_total{job="low-churn", instance="b", pool="mail", reason="idle"}
        values: 0+0.8x45
    promql_expr_test: *no_alerts
