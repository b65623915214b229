# promtool test rules monitoring/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a vanished job is missed even while another reports
    interval: 1m
    input_series:
      - { series: 'outbox_backlog_up{job="shop"}', values: 1x5 stale }
      - { series: 'outbox_backlog_up{job="other"}', values: 1x20 }
    alert_rule_test:
      - { alertname: OutboxRelayMissing, eval_time: 5m }
      - alertname: OutboxRelayMissing
        eval_time: 9m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: { summary: "No relay is being scraped, so no other outbox alert can fire." }

  - name: the database counts as down only once every relay says so
    interval: 1m
    input_series:
      - { series: 'outbox_backlog_up{job="shop",instance="a"}', values: 0x20 }
      - { series: 'outbox_backlog_up{job="shop",instance="b"}', values: 1x5 0x15 }
    alert_rule_test:
      - { alertname: OutboxDatabaseUnreadable, eval_time: 5m }
      - alertname: OutboxDatabaseUnreadable
        eval_time: 9m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: { summary: "No relay can read the outbox." }

  - name: the broker counts as down only once every relay says so
    interval: 1m
    input_series:
      - { series: 'outbox_broker_up{job="shop",instance="a"}', values: 0x20 }
      - { series: 'outbox_broker_up{job="shop",instance="b"}', values: 1x5 0x15 }
    alert_rule_test:
      - { alertname: OutboxBrokerUnreachable, eval_time: 5m }
      - alertname: OutboxBrokerUnreachable
        eval_time: 9m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: { summary: "No relay can reach the broker." }

  - name: one relay that stays locked out is reported, but not a password that was late for a moment
    interval: 30s
    input_series:
      - { series: 'outbox_locked_out{job="shop",instance="a",server="database"}', values: 0 0 1 0x30 }
      - { series: 'outbox_locked_out{job="shop",instance="b",server="broker"}', values: 0x10 1 1 0 1x20 }
    alert_rule_test:
      - { alertname: OutboxRelayLockedOut, eval_time: 2m }
      - { alertname: OutboxRelayLockedOut, eval_time: 3m }
      - alertname: OutboxRelayLockedOut
        eval_time: 9m
        exp_alerts:
          - exp_labels: { job: shop, instance: b, server: broker, severity: critical }
            exp_annotations: { summary: "The broker turns away the relay b." }

  - name: a backlog is large only if it is pending, and lasts
    interval: 1m
    input_series:
      - { series: 'outbox_backlog_events{job="shop",state="pending"}', values: 900000x3 0x2 250000x10 }
      - { series: 'outbox_backlog_events{job="shop",state="scheduled"}', values: 5000000x20 }
    alert_rule_test:
      - { alertname: OutboxBacklogLarge, eval_time: 3m }
      - { alertname: OutboxBacklogLarge, eval_time: 6m }
      - alertname: OutboxBacklogLarge
        eval_time: 13m
        exp_alerts:
          - exp_labels: { job: shop, severity: warning }
            exp_annotations: { summary: "250k events are pending." }

  - name: a lane given up in a broker outage is not a second alert
    interval: 1m
    input_series:
      - { series: 'outbox_lanes_unowned{job="shop"}', values: 1x20 }
      - { series: 'outbox_broker_up{job="shop"}', values: 0x5 1x15 }
    alert_rule_test:
      - { alertname: OutboxLaneUnowned, eval_time: 5m }
      - alertname: OutboxLaneUnowned
        eval_time: 9m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: { summary: "A lane has no relay, so its events are not being delivered." }

  - name: delivery is late only while it is not paused
    interval: 1m
    input_series:
      - { series: 'outbox_backlog_oldest_seconds{job="shop"}', values: 600x20 }
      - { series: 'outbox_paused{job="shop"}', values: 1x5 0x15 }
    alert_rule_test:
      - { alertname: OutboxDeliveryLate, eval_time: 5m }
      - alertname: OutboxDeliveryLate
        eval_time: 9m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: { summary: "An event has waited for 10m 0s." }

  - name: one tenant's pause or health hides no other's trouble
    interval: 1m
    input_series:
      - { series: 'outbox_backlog_oldest_seconds{job="shop",database="eu",outbox="a.outbox"}', values: 600x9 }
      - { series: 'outbox_paused{job="shop",database="eu",outbox="b.outbox"}', values: 1x9 }
      - { series: 'outbox_backlog_up{job="shop",database="eu",outbox="a.outbox"}', values: 1x9 }
      - { series: 'outbox_backlog_up{job="shop",database="eu",outbox="c.outbox"}', values: 0x9 }
      - { series: 'outbox_lanes_unowned{job="shop",database="eu",outbox="a.outbox"}', values: 1x9 }
      - { series: 'outbox_lanes_unowned{job="shop",database="eu",outbox="b.outbox"}', values: 0x9 }
      - { series: 'outbox_lanes_unowned{job="shop",database="us",outbox="a.outbox"}', values: 1x9 }
      - { series: 'outbox_broker_up{job="shop",database="eu"}', values: 1x9 }
      - { series: 'outbox_broker_up{job="shop",database="us"}', values: 0x9 }
    alert_rule_test:
      - alertname: OutboxDeliveryLate
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: shop, database: eu, outbox: a.outbox, severity: critical }
            exp_annotations: { summary: "An event has waited for 10m 0s." }
      - alertname: OutboxDatabaseUnreadable
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: shop, database: eu, outbox: c.outbox, severity: critical }
            exp_annotations: { summary: "No relay can read the outbox." }
      - alertname: OutboxLaneUnowned
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: shop, database: eu, outbox: a.outbox, severity: critical }
            exp_annotations: { summary: "A lane has no relay, so its events are not being delivered." }
      - alertname: OutboxBrokerUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: shop, database: us, severity: critical }
            exp_annotations: { summary: "No relay can reach the broker." }

  - name: one dead event is enough, and held ones are not
    interval: 1m
    input_series:
      - { series: 'outbox_backlog_events{job="shop",state="held"}', values: 9x20 }
      - { series: 'outbox_backlog_events{job="shop",state="dead"}', values: 0x5 1x15 }
    alert_rule_test:
      - { alertname: OutboxDeadEvents, eval_time: 5m }
      - alertname: OutboxDeadEvents
        eval_time: 9m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: { summary: "Dead events hold up their aggregates until an operator acts." }

  - name: an event that died without being held was skipped
    interval: 1m
    input_series:
      - { series: 'outbox_died_total{job="shop"}', values: 0x5 1x15 }
      - { series: 'outbox_died_total{job="held"}', values: 0x5 1x15 }
      - { series: 'outbox_backlog_events{job="held",state="dead"}', values: 0x5 1 0x14 }
    alert_rule_test:
      - { alertname: OutboxEventsSkipped, eval_time: 5m }
      - alertname: OutboxEventsSkipped
        eval_time: 9m
        exp_alerts:
          - exp_labels: { job: shop, severity: warning }
            exp_annotations: { summary: "Dead events were skipped, so consumers see gaps." }

  - name: a destination that fails once is let off
    interval: 1m
    input_series:
      - { series: 'outbox_publish_failures_total{job="shop",class="destination"}', values: 0 1x9 2+2x10 }
    alert_rule_test:
      - { alertname: OutboxDestinationUnusable, eval_time: 5m }
      - alertname: OutboxDestinationUnusable
        eval_time: 16m
        exp_alerts:
          - exp_labels: { job: shop, severity: warning }
            exp_annotations: { summary: "A destination is missing, denied or full." }

  - name: publishes must keep failing
    interval: 1m
    input_series:
      - { series: 'outbox_publish_failures_total{job="shop",class="unknown"}', values: 0 5x14 6+1x20 }
      - { series: 'outbox_publish_failures_total{job="shop",class="destination"}', values: 0+1x35 }
    alert_rule_test:
      - { alertname: OutboxPublishesFailing, eval_time: 12m }
      - alertname: OutboxPublishesFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: shop, severity: warning, class: unknown }
            exp_annotations: { summary: "Publishes keep failing as unknown." }

  - name: steps must keep failing
    interval: 1m
    input_series:
      - { series: 'outbox_step_failures_total{job="shop"}', values: 0 5x14 6+1x20 }
    alert_rule_test:
      - { alertname: OutboxStepsFailing, eval_time: 12m }
      - alertname: OutboxStepsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: shop, severity: warning }
            exp_annotations: { summary: "Relays keep failing to record their work, so events are sent more than once." }

  - name: a short pause is quiet
    interval: 1m
    input_series:
      - { series: 'outbox_paused{job="shop"}', values: 1x40 }
    alert_rule_test:
      - { alertname: OutboxPaused, eval_time: 25m }
      - alertname: OutboxPaused
        eval_time: 35m
        exp_alerts:
          - exp_labels: { job: shop, severity: warning }
            exp_annotations: { summary: "Publishing has been paused for half an hour." }

  - name: a parked message is noticed
    interval: 1m
    input_series:
      - { series: 'outbox_consumer_stuck_aggregates{job="shop",consumer="billing"}', values: 0x5 1x15 }
    alert_rule_test:
      - { alertname: OutboxConsumerStuck, eval_time: 5m }
      - alertname: OutboxConsumerStuck
        eval_time: 9m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical, consumer: billing }
            exp_annotations: { summary: "The consumer billing has parked messages that wait for an operator." }

  - name: a message that waits for a service is noticed
    interval: 1m
    input_series:
      - { series: 'outbox_consumer_oldest_waiting_seconds{job="shop",consumer="billing"}', values: 0+60x15 }
    alert_rule_test:
      - { alertname: OutboxConsumerWaiting, eval_time: 5m }
      - alertname: OutboxConsumerWaiting
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical, consumer: billing }
            exp_annotations: { summary: "The consumer billing has a message that has waited for over five minutes." }

  - name: a handler's failures are no outage
    interval: 1m
    input_series:
      - { series: 'outbox_consumer_failures_total{job="shop",consumer="billing",cause="handler"}', values: 0+9x20 }
      - { series: 'outbox_consumer_failures_total{job="shop",consumer="billing",cause="database"}', values: 0x9 1+5x10 }
    alert_rule_test:
      - { alertname: OutboxConsumerFailing, eval_time: 9m }
      - alertname: OutboxConsumerFailing
        eval_time: 18m
        exp_alerts:
          - exp_labels: { job: shop, severity: critical, consumer: billing }
            exp_annotations: { summary: "The consumer billing cannot reach its database or its broker." }

  - name: a relay that was never scraped is missed too
    interval: 1m
    alert_rule_test:
      - alertname: OutboxRelayMissing
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No relay is being scraped, so no other outbox alert can fire." }
