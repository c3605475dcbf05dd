# Alert rules for Prometheus. Add this file to `rule_files`, and fit the bounds to your traffic.
# The first rule expects the scrape job to be named wireloop, and to hold one broker with its standbys.
groups:
  - name: wireloop
    rules:
      - alert: WireloopNoBrokerServes
        expr: absent(wireloop_standby{job="wireloop"} == 0)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No broker is serving clients."
      - alert: WireloopProducersBlocked
        expr: wireloop_blocked_producers > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Producers of {{ $labels.instance }} wait for room."
      - alert: WireloopStoreNearlyFull
        expr: wireloop_store_free_bytes < 0.25 * wireloop_store_used_bytes
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The store of {{ $labels.instance }} has little room left for sends."
      - alert: WireloopDeviceFillingUp
        expr: predict_linear(wireloop_device_free_bytes[1h], 4 * 3600) < 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The device of {{ $labels.instance }} will be full within four hours."
      - alert: WireloopLoopBusy
        expr: rate(wireloop_loop_busy_seconds_total[5m]) > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses most of its one core."
      - alert: WireloopLongTurn
        expr: wireloop_loop_longest_turn_seconds > 1
        for: 0m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has made all its clients wait for over a second."
      - alert: WireloopSlowSyncs
        expr: histogram_quantile(0.99, rate(wireloop_store_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} is slow, and persistent sends wait for it."
      - alert: WireloopOldMessages
        expr: wireloop_destination_oldest_message_age_seconds{destination!~".*DLQ.*"} > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A message has waited in {{ $labels.destination }} for over 15 minutes."
      - alert: WireloopDeadLetters
        expr: increase(wireloop_destination_dead_lettered_messages_total[10m]) > 0
        for: 0m
        labels: { severity: warning }
        annotations:
          summary: "Messages of {{ $labels.destination }} have become dead letters."
      - alert: WireloopMessagesDropped
        expr: increase(wireloop_dropped_messages_total{cause=~"no_consumer_queue|pending_limit|poison"}[10m]) > 0
        for: 0m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} drops messages: {{ $labels.cause }}."
      - alert: WireloopStoreDamaged
        expr: wireloop_unreadable_messages_total > 0
        for: 0m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read some stored messages."
      - alert: WireloopLoginsFailing
        expr: increase(wireloop_login_failures_total[5m]) > 20
        for: 0m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses many logins."
      - alert: WireloopDatabaseFailing
        expr: wireloop_database_up == 0 or wireloop_database_full == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write to its database."
      - alert: WireloopBridgeDown
        expr: wireloop_bridge_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The bridge from {{ $labels.instance }} to {{ $labels.peer }} is down."
