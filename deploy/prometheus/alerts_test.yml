# promtool test rules alerts_test.yml
# Each alert waits its time, then fires for its case, and not for one that resembles it.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  # One member's backlog is that member's lag.
  - interval: 1m
    input_series:
      - {series: 'lapse_expiry_behind_seconds{job="lapse",instance="n1"}', values: '60x9'}
      - {series: 'lapse_expiry_behind_seconds{job="lapse",instance="n2"}', values: '90x9'}
      - {series: 'lapse_expiry_behind_seconds{job="lapse-well",instance="n1"}', values: '600x9'}
      - {series: 'lapse_expiry_behind_seconds{job="lapse-well",instance="n2"}', values: '0x9'}
    alert_rule_test:
      - {alertname: LapseExpiryBehind, eval_time: 1m}
      - alertname: LapseExpiryBehind
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: lapse}
            exp_annotations:
              summary: Due records of lapse have waited 1m 0s to be removed.
              description: They are hidden, but their events are late. See lapse status.

  # A member that has not heard from another lately knows less than the rest.
  - interval: 1m
    input_series:
      - {series: 'lapse_erasure_age_seconds{job="lapse",instance="n1"}', values: '7200x70'}
      - {series: 'lapse_erase_within_seconds{job="lapse",instance="n1"}', values: '3600x70'}
      - {series: 'lapse_erasure_age_seconds{job="lapse-well",instance="n1"}', values: '7200x70'}
      - {series: 'lapse_erasure_age_seconds{job="lapse-well",instance="n2"}', values: '2700x70'}
      - {series: 'lapse_erase_within_seconds{job="lapse-well",instance="n1"}', values: '3600x70'}
      - {series: 'lapse_erase_within_seconds{job="lapse-unknown",instance="n1"}', values: '3600x70'}
    alert_rule_test:
      - {alertname: LapseErasureBehind, eval_time: 1m}
      - alertname: LapseErasureBehind
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: lapse}
            exp_annotations:
              summary: Data that lapse released 2h 0m 0s ago may still be on a disk.
              description: That is beyond --erase-within. lapse status names what holds it back.
      - {alertname: LapseErasureUnknown, eval_time: 50m}
      - alertname: LapseErasureUnknown
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, job: lapse-unknown}
            exp_annotations:
              summary: No member of lapse-unknown knows how far all the others have erased.
              description: One has been away for long, or runs 1.0.0. See lapse status.

  # A paced collection is late on purpose.
  - interval: 1m
    input_series:
      - {series: 'lapse_expiry_lag_seconds_bucket{job="lapse",instance="n1",paced="false",le="1"}', values: '0+95x30'}
      - {series: 'lapse_expiry_lag_seconds_bucket{job="lapse",instance="n1",paced="false",le="5"}', values: '0+100x30'}
      - {series: 'lapse_expiry_lag_seconds_bucket{job="lapse",instance="n1",paced="false",le="+Inf"}', values: '0+100x30'}
      - {series: 'lapse_expiry_lag_seconds_bucket{job="lapse-well",instance="n1",paced="false",le="1"}', values: '0+100x30'}
      - {series: 'lapse_expiry_lag_seconds_bucket{job="lapse-well",instance="n1",paced="false",le="5"}', values: '0+100x30'}
      - {series: 'lapse_expiry_lag_seconds_bucket{job="lapse-well",instance="n1",paced="false",le="+Inf"}', values: '0+100x30'}
      - {series: 'lapse_expiry_lag_seconds_bucket{job="lapse-well",instance="n1",paced="true",le="1"}', values: '0x30'}
      - {series: 'lapse_expiry_lag_seconds_bucket{job="lapse-well",instance="n1",paced="true",le="5"}', values: '0+100x30'}
      - {series: 'lapse_expiry_lag_seconds_bucket{job="lapse-well",instance="n1",paced="true",le="+Inf"}', values: '0+100x30'}
    alert_rule_test:
      - {alertname: LapseExpirySlow, eval_time: 10m}
      - alertname: LapseExpirySlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: lapse}
            exp_annotations:
              summary: More than 1% of the removals of lapse are over a second late.
              description: Look at the leader's disk and CPU.

  # A short pause is somebody at work.
  - interval: 1m
    input_series:
      - {series: 'lapse_collection_paused{job="lapse",instance="n1",collection="sessions"}', values: '1x70'}
      - {series: 'lapse_collection_paused{job="lapse",instance="n1",collection="carts"}', values: '0x30 1x40'}
    alert_rule_test:
      - {alertname: LapseSweepPaused, eval_time: 50m}
      - alertname: LapseSweepPaused
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, job: lapse, collection: sessions}
            exp_annotations:
              summary: The sweep of sessions has been paused for an hour.
              description: Its due records stay on disk until lapse policy resume.

  # Every member has the same records, which count once.
  - interval: 1m
    input_series:
      - {series: 'lapse_collection_invalid_records{job="lapse",instance="n1",collection="exports"}', values: '3x20'}
      - {series: 'lapse_collection_invalid_records{job="lapse",instance="n2",collection="exports"}', values: '3x20'}
      - {series: 'lapse_collection_invalid_records{job="lapse",instance="n1",collection="carts"}', values: '0x20'}
    alert_rule_test:
      - {alertname: LapseInvalidValues, eval_time: 10m}
      - alertname: LapseInvalidValues
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: lapse, collection: exports}
            exp_annotations:
              summary: A rule cannot expire 3 records of exports.
              description: List them with lapse policy invalid.

  # A consumer that has stopped falls further behind.
  - interval: 1m
    input_series:
      - {series: 'lapse_consumer_lag_seconds{job="lapse",instance="n1",collection="carts",consumer="mail"}', values: '0+60x20'}
      - {series: 'lapse_consumer_lag_seconds{job="lapse",instance="n1",collection="carts",consumer="audit"}', values: '20x20'}
    alert_rule_test:
      - {alertname: LapseConsumerBehind, eval_time: 10m}
      - alertname: LapseConsumerBehind
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: lapse, collection: carts, consumer: mail}
            exp_annotations:
              summary: The consumer mail of carts is over five minutes behind.
              description: See lapse consumer list.

  # Only the one that has lost events.
  - interval: 1m
    input_series:
      - {series: 'lapse_consumer_lost{job="lapse",instance="n1",collection="carts",consumer="mail"}', values: '0 0 1x5'}
      - {series: 'lapse_consumer_lost{job="lapse",instance="n1",collection="carts",consumer="audit"}', values: '0x7'}
    alert_rule_test:
      - {alertname: LapseConsumerLostEvents, eval_time: 1m}
      - alertname: LapseConsumerLostEvents
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: lapse, collection: carts, consumer: mail}
            exp_annotations:
              summary: The feed of carts has dropped events that mail had not read.
              description: It reads no more until it is moved with lapse consumer seek.

  # An action whose target is down falls further behind.
  - interval: 1m
    input_series:
      - {series: 'lapse_action_lag_seconds{job="lapse",instance="n1",collection="carts",action="restock"}', values: '0+60x20'}
      - {series: 'lapse_action_lag_seconds{job="lapse",instance="n1",collection="carts",action="archive"}', values: '2x20'}
    alert_rule_test:
      - {alertname: LapseActionBehind, eval_time: 10m}
      - alertname: LapseActionBehind
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: lapse, collection: carts, action: restock}
            exp_annotations:
              summary: The action restock of carts has an event that is over five minutes old.
              description: It is failing, paused or slow, or has set events aside. See lapse action show.

  # Only the action that has lost events.
  - interval: 1m
    input_series:
      - {series: 'lapse_action_stopped{job="lapse",instance="n1",collection="carts",action="restock"}', values: '0 0 1x5'}
      - {series: 'lapse_action_stopped{job="lapse",instance="n1",collection="carts",action="archive"}', values: '0x7'}
    alert_rule_test:
      - {alertname: LapseActionStopped, eval_time: 1m}
      - alertname: LapseActionStopped
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: lapse, collection: carts, action: restock}
            exp_annotations:
              summary: The feed of carts has dropped events that the action restock had not finished.
              description: It does nothing until lapse action resume --accept-loss.

  # One member that is not ready is no outage.
  - interval: 1m
    input_series:
      - {series: 'lapse_ready{job="lapse",instance="n1"}', values: '1 0x5'}
      - {series: 'lapse_ready{job="lapse",instance="n2"}', values: '1 0x5'}
      - {series: 'lapse_ready{job="lapse-well",instance="n1"}', values: '0x6'}
      - {series: 'lapse_ready{job="lapse-well",instance="n2"}', values: '1x6'}
    alert_rule_test:
      - {alertname: LapseNoLeader, eval_time: 1m}
      - alertname: LapseNoLeader
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: lapse}
            exp_annotations:
              summary: No member of lapse can serve.
              description: Nothing is written or removed. See lapse status.

  # A restart is too short, and other jobs are not ours.
  - interval: 1m
    input_series:
      - {series: 'up{job="lapse",instance="n1"}', values: '0x5'}
      - {series: 'up{job="lapse",instance="n2"}', values: '1 1 0 1 1'}
      - {series: 'up{job="node",instance="n1"}', values: '0x5'}
    alert_rule_test:
      - {alertname: LapseMemberDown, eval_time: 1m}
      - alertname: LapseMemberDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: lapse, instance: n1}
            exp_annotations:
              summary: n1 cannot be scraped.
              description: It is down, or refuses the scraper's token.

  # When none is ready, LapseNoLeader says so alone.
  - interval: 1m
    input_series:
      - {series: 'lapse_ready{job="lapse",instance="n1"}', values: '0x9'}
      - {series: 'lapse_ready{job="lapse",instance="n2"}', values: '1x9'}
      - {series: 'lapse_ready{job="lapse-down",instance="n1"}', values: '0x9'}
    alert_rule_test:
      - {alertname: LapseMemberNotReady, eval_time: 4m}
      - alertname: LapseMemberNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: lapse, instance: n1}
            exp_annotations:
              summary: n1 cannot serve, while others can.
              description: Its log says why.

  # The leader speaks for all.
  - interval: 1m
    input_series:
      - {series: 'lapse_peer_reachable{job="lapse",instance="n1",peer="n3"}', values: '0x9'}
      - {series: 'lapse_peer_reachable{job="lapse",instance="n1",peer="n2"}', values: '1x9'}
      - {series: 'lapse_peer_reachable{job="lapse",instance="n2",peer="n3"}', values: '0x9'}
      - {series: 'lapse_raft_is_leader{job="lapse",instance="n1"}', values: '1x9'}
      - {series: 'lapse_raft_is_leader{job="lapse",instance="n2"}', values: '0x9'}
    alert_rule_test:
      - {alertname: LapsePeerUnreachable, eval_time: 4m}
      - alertname: LapsePeerUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: lapse, instance: n1, peer: n3}
            exp_annotations:
              summary: The leader of lapse does not reach n3.
              description: Start that member, or replace it.

  # A rolling restart is few changes, and one member that keeps losing touch is none.
  - interval: 1m
    input_series:
      - {series: 'lapse_raft_leader_changes_total{job="lapse",instance="n1"}', values: '1+1x20'}
      - {series: 'lapse_raft_leader_changes_total{job="lapse-well",instance="n1"}', values: '1 2 3 1 2x16'}
      - {series: 'lapse_raft_leader_changes_total{job="lapse-well",instance="n2"}', values: '1+1x20'}
    alert_rule_test:
      - {alertname: LapseLeaderFlapping, eval_time: 5m}
      - alertname: LapseLeaderFlapping
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: lapse}
            exp_annotations:
              summary: The leader of lapse keeps changing.
              description: Look at disks, clocks and the network, or raise --election-timeout.

  # Behind counts as ahead does.
  - interval: 1m
    input_series:
      - {series: 'lapse_clock_offset_seconds{job="lapse",instance="n1",peer="n2"}', values: '-0.3x9'}
      - {series: 'lapse_clock_offset_seconds{job="lapse",instance="n1",peer="n3"}', values: '0.2x9'}
      - {series: 'lapse_clock_max_offset_seconds{job="lapse",instance="n1"}', values: '0.5x9'}
    alert_rule_test:
      - {alertname: LapseClockOffset, eval_time: 4m}
      - alertname: LapseClockOffset
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: lapse, instance: n1, peer: n2}
            exp_annotations:
              summary: The clocks of n1 and n2 differ by more than half of --max-clock-offset.
              description: Beyond all of it, one of them may be unable to lead. Check NTP.

  # Only the leader can tell.
  - interval: 1m
    input_series:
      - {series: 'lapse_clock_ahead_seconds{job="lapse",instance="n1"}', values: '3600x9'}
      - {series: 'lapse_clock_ahead_seconds{job="lapse",instance="n2"}', values: '0x9'}
      - {series: 'lapse_clock_ahead_seconds{job="lapse-well",instance="n1"}', values: '0x9'}
    alert_rule_test:
      - {alertname: LapseClockAhead, eval_time: 4m}
      - alertname: LapseClockAhead
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: lapse}
            exp_annotations:
              summary: The clock of lapse is ahead of its machines' clocks.
              description: Absolute deadlines come early. If the machines are right, run lapse clock reset.

  # A disk that fills, and one that stays at half.
  - interval: 1m
    input_series:
      - {series: 'lapse_disk_free_bytes{job="lapse",instance="n1"}', values: '10000-50x60'}
      - {series: 'lapse_disk_reserve_bytes{job="lapse",instance="n1"}', values: '1000x60'}
      - {series: 'lapse_disk_free_bytes{job="lapse",instance="n2"}', values: '5000x60'}
      - {series: 'lapse_disk_reserve_bytes{job="lapse",instance="n2"}', values: '1000x60'}
    alert_rule_test:
      - {alertname: LapseDiskLow, eval_time: 20m}
      - alertname: LapseDiskLow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: lapse, instance: n1}
            exp_annotations:
              summary: The disk of n1 is near its reserve, or will reach it within four hours.
              description: New data is refused from then on.

  # A disk that stays near its reserve.
  - interval: 1m
    input_series:
      - {series: 'lapse_disk_free_bytes{job="lapse",instance="n1"}', values: '1500x60'}
      - {series: 'lapse_disk_reserve_bytes{job="lapse",instance="n1"}', values: '1000x60'}
    alert_rule_test:
      - {alertname: LapseDiskLow, eval_time: 20m}
      - alertname: LapseDiskLow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: lapse, instance: n1}
            exp_annotations:
              summary: The disk of n1 is near its reserve, or will reach it within four hours.
              description: New data is refused from then on.

  # It names the member whose disk it is.
  - interval: 1m
    input_series:
      - {series: 'lapse_disk_short{job="lapse",instance="n1"}', values: '0 1x5'}
      - {series: 'lapse_disk_short{job="lapse",instance="n2"}', values: '0x6'}
    alert_rule_test:
      - {alertname: LapseDiskFull, eval_time: 1m}
      - alertname: LapseDiskFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: lapse, instance: n1}
            exp_annotations:
              summary: New data is refused, because the disk of n1 is nearly full.
              description: lapse status says what takes the space, and how to free it.

  # Thirteen days are left of one, and fifteen of the other.
  - interval: 1m
    input_series:
      - {series: 'lapse_certificate_expiry_timestamp_seconds{job="lapse",instance="n1"}', values: '1123200x20'}
      - {series: 'lapse_certificate_expiry_timestamp_seconds{job="lapse",instance="n2"}', values: '1296000x20'}
    alert_rule_test:
      - {alertname: LapseCertificateExpiring, eval_time: 5m}
      - alertname: LapseCertificateExpiring
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: lapse, instance: n1}
            exp_annotations:
              summary: The certificate of n1 expires within two weeks.
              description: Renew it with lapse cert.

  # A record that is not found is an answer.
  - interval: 1m
    input_series:
      - {series: 'lapse_requests_total{job="lapse",instance="n1",outcome="ok"}', values: '0+90x20'}
      - {series: 'lapse_requests_total{job="lapse",instance="n1",outcome="overloaded"}', values: '0+10x20'}
      - {series: 'lapse_requests_total{job="lapse-well",instance="n1",outcome="not_found"}', values: '0+90x20'}
      - {series: 'lapse_requests_total{job="lapse-well",instance="n1",outcome="unavailable"}', values: '0+1x20'}
    alert_rule_test:
      - {alertname: LapseRequestsFailing, eval_time: 5m}
      - alertname: LapseRequestsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: lapse}
            exp_annotations:
              summary: More than 5% of the requests to lapse fail through no fault of the client.
              description: See lapse_requests_total by outcome.
