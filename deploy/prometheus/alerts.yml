# One job is one cluster, and its name starts with lapse.
groups:
  # Gauges of the state take the least of the members, so that one which lags raises no false alarm.
  - name: lapse-expiry
    rules:
      - alert: LapseExpiryBehind
        expr: min by (job) (lapse_expiry_behind_seconds) > 30
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Due records of {{ $labels.job }} have waited {{ $value | humanizeDuration }} to be removed."
          description: They are hidden, but their events are late. See lapse status.

      - alert: LapseExpirySlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(lapse_expiry_lag_seconds_bucket{paced="false"}[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "More than 1% of the removals of {{ $labels.job }} are over a second late."
          description: Look at the leader's disk and CPU.

      - alert: LapseSweepPaused
        expr: min by (job, collection) (lapse_collection_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The sweep of {{ $labels.collection }} has been paused for an hour."
          description: Its due records stay on disk until lapse policy resume.

      - alert: LapseInvalidValues
        expr: min by (job, collection) (lapse_collection_invalid_records) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A rule cannot expire {{ $value }} records of {{ $labels.collection }}."
          description: List them with lapse policy invalid.

      - alert: LapseConsumerBehind
        expr: min by (job, collection, consumer) (lapse_consumer_lag_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The consumer {{ $labels.consumer }} of {{ $labels.collection }} is over five minutes behind."
          description: See lapse consumer list.

      - alert: LapseConsumerLostEvents
        expr: min by (job, collection, consumer) (lapse_consumer_lost) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The feed of {{ $labels.collection }} has dropped events that {{ $labels.consumer }} had not read."
          description: It reads no more until it is moved with lapse consumer seek.

      - alert: LapseActionBehind
        expr: min by (job, collection, action) (lapse_action_lag_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The action {{ $labels.action }} of {{ $labels.collection }} has an event that is over five minutes old."
          description: It is failing, paused or slow, or has set events aside. See lapse action show.

      - alert: LapseActionStopped
        expr: min by (job, collection, action) (lapse_action_stopped) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The feed of {{ $labels.collection }} has dropped events that the action {{ $labels.action }} had not finished."
          description: It does nothing until lapse action resume --accept-loss.

      - alert: LapseErasureBehind
        expr: min by (job) (lapse_erasure_age_seconds) > max by (job) (lapse_erase_within_seconds)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Data that {{ $labels.job }} released {{ $value | humanizeDuration }} ago may still be on a disk."
          description: That is beyond --erase-within. lapse status names what holds it back.

      - alert: LapseErasureUnknown
        expr: max by (job) (lapse_erase_within_seconds) unless max by (job) (lapse_erasure_age_seconds)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "No member of {{ $labels.job }} knows how far all the others have erased."
          description: One has been away for long, or runs 1.0.0. See lapse status.

  - name: lapse-cluster
    rules:
      - alert: LapseNoLeader
        expr: max by (job) (lapse_ready) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No member of {{ $labels.job }} can serve."
          description: Nothing is written or removed. See lapse status.

      - alert: LapseMemberDown
        expr: up{job=~"lapse.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: It is down, or refuses the scraper's token.

      - alert: LapseMemberNotReady
        expr: |
          lapse_ready == 0
          and on (job) max by (job) (lapse_ready) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot serve, while others can."
          description: Its log says why.

      - alert: LapsePeerUnreachable
        expr: |
          lapse_peer_reachable == 0
          and on (job, instance) lapse_raft_is_leader == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The leader of {{ $labels.job }} does not reach {{ $labels.peer }}."
          description: Start that member, or replace it.

      - alert: LapseLeaderFlapping
        expr: min by (job) (increase(lapse_raft_leader_changes_total[15m])) > 6
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The leader of {{ $labels.job }} keeps changing."
          description: Look at disks, clocks and the network, or raise --election-timeout.

      - alert: LapseClockOffset
        expr: abs(lapse_clock_offset_seconds) > on (job, instance) group_left lapse_clock_max_offset_seconds / 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The clocks of {{ $labels.instance }} and {{ $labels.peer }} differ by more than half of --max-clock-offset."
          description: Beyond all of it, one of them may be unable to lead. Check NTP.

      - alert: LapseClockAhead
        expr: max by (job) (lapse_clock_ahead_seconds) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The clock of {{ $labels.job }} is ahead of its machines' clocks."
          description: Absolute deadlines come early. If the machines are right, run lapse clock reset.

      - alert: LapseDiskLow
        expr: |
          lapse_disk_free_bytes < 2 * lapse_disk_reserve_bytes
          or predict_linear(lapse_disk_free_bytes[1h], 4 * 3600) < lapse_disk_reserve_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is near its reserve, or will reach it within four hours."
          description: New data is refused from then on.

      - alert: LapseDiskFull
        expr: lapse_disk_short == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "New data is refused, because the disk of {{ $labels.instance }} is nearly full."
          description: lapse status says what takes the space, and how to free it.

      - alert: LapseCertificateExpiring
        expr: lapse_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within two weeks."
          description: Renew it with lapse cert.

      - alert: LapseRequestsFailing
        expr: |
          sum by (job) (rate(lapse_requests_total{outcome=~"internal|unavailable|overloaded|outcome_unknown|no_space"}[5m]))
          / sum by (job) (rate(lapse_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than 5% of the requests to {{ $labels.job }} fail through no fault of the client."
          description: See lapse_requests_total by outcome.
