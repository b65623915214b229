# Prometheus alert rules. Scrape each set of replicas under a job of its own. Only a relay with many
# outboxes has the labels database and outbox.
# docs/runbook.md has a section for each alert.
groups:
  - name: outbox
    rules:
      - alert: OutboxRelayMissing
        expr: |
          max by (namespace, job) (max_over_time(outbox_backlog_up[1d]))
            unless max by (namespace, job) (outbox_backlog_up)
          or on () absent(outbox_backlog_up)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No relay is being scraped, so no other outbox alert can fire.

      - alert: OutboxDatabaseUnreadable
        expr: max by (namespace, job, database, outbox) (outbox_backlog_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No relay can read the outbox.

      - alert: OutboxBrokerUnreachable
        expr: max by (namespace, job, database) (outbox_broker_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No relay can reach the broker.

      # For each relay, because the others may only have connections from before a password changed.
      - alert: OutboxRelayLockedOut
        expr: max_over_time(outbox_locked_out[1m]) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The {{ $labels.server }} turns away the relay {{ $labels.instance }}.

      - alert: OutboxLaneUnowned
        expr: |
          min by (namespace, job, database, outbox) (outbox_lanes_unowned) > 0
            unless ignoring (outbox) max by (namespace, job, database) (outbox_broker_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A lane has no relay, so its events are not being delivered.

      - alert: OutboxDeliveryLate
        expr: |
          max by (namespace, job, database, outbox) (outbox_backlog_oldest_seconds) > 300
            unless max by (namespace, job, database, outbox) (outbox_paused) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: An event has waited for {{ $value | humanizeDuration }}.

      - alert: OutboxBacklogLarge
        expr: max by (namespace, job, database, outbox) (outbox_backlog_events{state="pending"}) > 100000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize }} events are pending."

      - alert: OutboxDeadEvents
        expr: max by (namespace, job, database, outbox) (outbox_backlog_events{state="dead"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Dead events hold up their aggregates until an operator acts.

      - alert: OutboxEventsSkipped
        expr: |
          sum by (namespace, job, database, outbox) (increase(outbox_died_total[15m])) > 0
            unless max by (namespace, job, database, outbox) (max_over_time(outbox_backlog_events{state="dead"}[30m])) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Dead events were skipped, so consumers see gaps.

      - alert: OutboxDestinationUnusable
        expr: sum by (namespace, job, database, outbox) (rate(outbox_publish_failures_total{class="destination"}[2m])) > 0
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: A destination is missing, denied or full.

      - alert: OutboxPublishesFailing
        expr: sum by (namespace, job, database, outbox, class) (rate(outbox_publish_failures_total{class!="destination"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Publishes keep failing as {{ $labels.class }}.

      - alert: OutboxStepsFailing
        expr: sum by (namespace, job, database, outbox) (rate(outbox_step_failures_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Relays keep failing to record their work, so events are sent more than once.

      - alert: OutboxPaused
        expr: max by (namespace, job, database, outbox) (outbox_paused) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Publishing has been paused for half an hour.

  - name: outbox-consumer
    rules:
      - alert: OutboxConsumerStuck
        expr: max by (namespace, job, consumer) (outbox_consumer_stuck_aggregates) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The consumer {{ $labels.consumer }} has parked messages that wait for an operator.

      - alert: OutboxConsumerWaiting
        expr: max by (namespace, job, consumer) (outbox_consumer_oldest_waiting_seconds) > 300
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The consumer {{ $labels.consumer }} has a message that has waited for over five minutes.

      - alert: OutboxConsumerFailing
        expr: sum by (namespace, job, consumer) (rate(outbox_consumer_failures_total{cause!="handler"}[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The consumer {{ $labels.consumer }} cannot reach its database or its broker.
