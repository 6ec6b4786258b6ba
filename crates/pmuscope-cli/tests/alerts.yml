# Cases for `promtool test rules`, at Prometheus's default interval of a minute. Each alert fires and then clears.
rule_files: [../../../deploy/pmuscope.rules.yml, ../../../deploy/pmuscope.alerts.yml]
evaluation_interval: 1m
tests:
  # The application crashes at minute 3, and starts again at minute 7. It is frozen from minute 10 to minute 13.
  - interval: 1m
    input_series:
      - {series: 'pmuscope_app_info{instance="a",app="fwd",session="1",pid="7",state="running"}', values: 1x2 stale}
      - {series: 'pmuscope_app_info{instance="a",app="fwd",session="1",pid="7",state="crashed"}', values: _x3 1x3 stale}
      - {series: 'pmuscope_app_info{instance="a",app="fwd",session="2",pid="8",state="running"}', values: _x7 1x2 stale _x3 1}
      - {series: 'pmuscope_app_info{instance="a",app="fwd",session="2",pid="8",state="frozen"}', values: _x10 1x3 stale}
    alert_rule_test:
      - {eval_time: 2m, alertname: PmuscopeDataplaneDown}
      - eval_time: 4m
        alertname: PmuscopeDataplaneDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, app: fwd, session: "1", state: crashed}
            exp_annotations: {summary: "fwd on a is down: crashed", description: "`pmuscope show 1` has its last totals."}
      - {eval_time: 7m, alertname: PmuscopeDataplaneDown}
      - eval_time: 11m
        alertname: PmuscopeDataplaneDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, app: fwd, session: "2", state: frozen}
            exp_annotations: {summary: "fwd on a is down: frozen", description: "`pmuscope show 2` has its last totals."}
      - {eval_time: 14m, alertname: PmuscopeDataplaneDown}

  # Only `a` stalls, from minute 3 to minute 8. `b` has no traffic and polls on, `c` sleeps once its traffic has ended, and
  # `d` was told to stop counting.
  - interval: 1m
    input_series:
      - {series: 'pmuscope_node_calls_total{instance="a",app="fwd",session="1",node="rx"}', values: 0+600000x3 1800000x4 2400000+600000x2}
      - {series: 'pmuscope_node_calls_total{instance="b",app="fwd",session="1",node="rx"}', values: 0+600000x3 1800000x7}
      - {series: 'pmuscope_node_idle_calls_total{instance="b",app="fwd",session="1",node="rx"}', values: 0+600000x11}
      - {series: 'pmuscope_node_calls_total{instance="c",app="fwd",session="1",node="rx"}', values: 0+600000x3 1800000x7}
      - {series: 'pmuscope_node_idle_calls_total{instance="a",app="fwd",session="1",node="rx"}', values: 0+600000x3 1800000x7}
      - {series: 'pmuscope_node_idle_calls_total{instance="d",app="fwd",session="1",node="rx"}', values: 0+600000x3 1800000x7}
      - {series: 'pmuscope_node_calls_total{instance="d",app="fwd",session="1",node="rx"}', values: 0+600000x3 1800000x7}
      - {series: 'pmuscope_app_up{instance="a",session="1"}', values: 1x11}
      - {series: 'pmuscope_app_up{instance="b",session="1"}', values: 1x11}
      - {series: 'pmuscope_app_up{instance="c",session="1"}', values: 1x11}
      - {series: 'pmuscope_app_up{instance="d",session="1"}', values: 1x11}
      - {series: 'pmuscope_app_counting{instance="a",session="1"}', values: 1x11}
      - {series: 'pmuscope_app_counting{instance="b",session="1"}', values: 1x11}
      - {series: 'pmuscope_app_counting{instance="c",session="1"}', values: 1x11}
      - {series: 'pmuscope_app_counting{instance="d",session="1"}', values: 1x2 0x8}
    alert_rule_test:
      - {eval_time: 3m, alertname: PmuscopeDataplaneStalled}
      - eval_time: 8m
        alertname: PmuscopeDataplaneStalled
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, app: fwd, session: "1"}
            exp_annotations:
              summary: fwd on a has stopped polling
              description: "`pmuscope profile -p PID` says where a worker is spinning, unless it is asleep."
      - {eval_time: 11m, alertname: PmuscopeDataplaneStalled}

  # From minute 2 to minute 10, the application on `a` is not running, and the exporter on `b` does not answer.
  - interval: 1m
    input_series:
      - {series: 'up{job="pmuscope",instance="a"}', values: 1x12}
      - {series: 'up{job="pmuscope",instance="b"}', values: 1 1 0x7 1x2}
      - {series: 'pmuscope_app_up{job="pmuscope",instance="a",app="fwd",session="1"}', values: 1 1 stale}
      - {series: 'pmuscope_app_up{job="pmuscope",instance="a",app="fwd",session="2"}', values: _x10 1x2}
      - {series: 'pmuscope_app_up{job="pmuscope",instance="b",app="fwd",session="3"}', values: 1 1 stale _x7 1x2}
    alert_rule_test:
      - {eval_time: 6m, alertname: PmuscopeDataplaneGone}
      - eval_time: 8m
        alertname: PmuscopeDataplaneGone
        exp_alerts:
          - exp_labels: {severity: warning, job: pmuscope, instance: a, app: fwd}
            exp_annotations: {summary: "fwd on a has exited, and has not started again"}
      - {eval_time: 10m, alertname: PmuscopeDataplaneGone}
      - {eval_time: 6m, alertname: PmuscopeExporterDown}
      - eval_time: 8m
        alertname: PmuscopeExporterDown
        exp_alerts:
          - exp_labels: {severity: warning, job: pmuscope, instance: b}
            exp_annotations: {summary: "The exporter on b does not answer, so its dataplanes are not watched"}
      - {eval_time: 10m, alertname: PmuscopeExporterDown}

  # Of a million packets a second, until minute 8, eth0 misses 2,000 and refuses 3,000 over two queues. eth1 misses 500.
  - interval: 1m
    input_series:
      - {series: 'pmuscope_node_packets_total{instance="a",app="fwd",session="1",node="rx.0.0"}', values: 0+60000000x12}
      - {series: 'pmuscope_port_missed_packets_total{instance="a",app="fwd",session="1",port="0",device="eth0"}', values: 0+120000x8 960000x3}
      - {series: 'pmuscope_port_missed_packets_total{instance="a",app="fwd",session="1",port="1",device="eth1"}', values: 0+30000x12}
      - {series: 'pmuscope_node_dropped_total{instance="a",app="fwd",session="1",node="tx.0.0",device="eth0"}', values: 0+90000x8 720000x3}
      - {series: 'pmuscope_node_dropped_total{instance="a",app="fwd",session="1",node="tx.0.1",device="eth0"}', values: 0+90000x8 720000x3}
    alert_rule_test:
      - {eval_time: 4m, alertname: PmuscopePacketsLost}
      - eval_time: 8m
        alertname: PmuscopePacketsLost
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, app: fwd, session: "1", device: eth0, lost_on: receive}
            exp_annotations:
              summary: fwd on a loses 2k packets/s on receive
              description: &lost "On receive, see `pmuscope capacity 1`. On transmit, see the link, the peer and `pmuscope pcie`."
          - exp_labels: {severity: warning, instance: a, app: fwd, session: "1", device: eth0, lost_on: transmit}
            exp_annotations: {summary: fwd on a loses 3k packets/s on transmit, description: *lost}
      - {eval_time: 11m, alertname: PmuscopePacketsLost}

  # `a` is near its capacity until minute 12, through a reset. `b` is busy all the time, and has room.
  # `c` has the same load as `b`, and until minute 12 only half of its CPU.
  - interval: 1m
    input_series:
      - {series: 'pmuscope_thread_load{instance="a",app="fwd",session="1",epoch="1"}', values: 0.9x5 stale}
      - {series: 'pmuscope_thread_load{instance="a",app="fwd",session="1",epoch="2"}', values: _x6 0.9x5 0.6}
      - {series: 'pmuscope_thread_load{instance="b",app="fwd",session="1",epoch="1"}', values: 0.45x12}
      - {series: 'pmuscope_thread_load{instance="c",app="fwd",session="1",epoch="1"}', values: 0.45x12}
      - {series: 'pmuscope_thread_cpu_share{instance="c",app="fwd",session="1",epoch="1"}', values: 0.5x11 stale}
      - {series: 'app:pmuscope_busy:ratio_rate1m{instance="b",app="fwd",session="1"}', values: 1x12}
    alert_rule_test:
      - {eval_time: 9m, alertname: PmuscopeCoreNearCapacity}
      - eval_time: 11m
        alertname: PmuscopeCoreNearCapacity
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, app: fwd, session: "1"}
            exp_annotations:
              summary: A core of fwd on a is at up to 90% of its capacity
              description: "`pmuscope capacity 1` names the thread, and the bursts that the figure rests on."
          - exp_labels: {severity: warning, instance: c, app: fwd, session: "1"}
            exp_annotations:
              summary: A core of fwd on c is at up to 90% of its capacity
              description: "`pmuscope capacity 1` names the thread, and the bursts that the figure rests on."
      - {eval_time: 12m, alertname: PmuscopeCoreNearCapacity}

  # Each node has 6,000 packets a minute, in bursts of 30. A day later a new session runs for an hour:
  # - `route` goes from 100 ticks a packet to 150, and after 30 minutes back to 100.
  # - `rx` goes from 100 to 150 too, but its bursts have shrunk to 10.
  # - `count` goes from 1 to 2, which is under 5% of the cost.
  - interval: 1m
    input_series:
      - {series: 'pmuscope_node_calls_total{instance="a",app="fwd",session="1",node="route"}', values: 0+200x60}
      - {series: 'pmuscope_node_packets_total{instance="a",app="fwd",session="1",node="route"}', values: 0+6000x60}
      - {series: 'pmuscope_node_measured_packets_total{instance="a",app="fwd",session="1",node="route",event="ticks"}', values: 0+6000x60}
      - {series: 'pmuscope_node_measured_events_total{instance="a",app="fwd",session="1",node="route",event="ticks"}', values: 0+600000x60}
      - {series: 'pmuscope_node_probe_events_total{instance="a",app="fwd",session="1",node="route",event="ticks"}', values: 0x60}
      - {series: 'pmuscope_node_calls_total{instance="a",app="fwd",session="1",node="rx"}', values: 0+200x60}
      - {series: 'pmuscope_node_packets_total{instance="a",app="fwd",session="1",node="rx"}', values: 0+6000x60}
      - {series: 'pmuscope_node_measured_packets_total{instance="a",app="fwd",session="1",node="rx",event="ticks"}', values: 0+6000x60}
      - {series: 'pmuscope_node_measured_events_total{instance="a",app="fwd",session="1",node="rx",event="ticks"}', values: 0+600000x60}
      - {series: 'pmuscope_node_probe_events_total{instance="a",app="fwd",session="1",node="rx",event="ticks"}', values: 0x60}
      - {series: 'pmuscope_node_calls_total{instance="a",app="fwd",session="1",node="count"}', values: 0+200x60}
      - {series: 'pmuscope_node_packets_total{instance="a",app="fwd",session="1",node="count"}', values: 0+6000x60}
      - {series: 'pmuscope_node_measured_packets_total{instance="a",app="fwd",session="1",node="count",event="ticks"}', values: 0+6000x60}
      - {series: 'pmuscope_node_measured_events_total{instance="a",app="fwd",session="1",node="count",event="ticks"}', values: 0+6000x60}
      - {series: 'pmuscope_node_probe_events_total{instance="a",app="fwd",session="1",node="count",event="ticks"}', values: 0x60}
      - {series: 'pmuscope_node_calls_total{instance="a",app="fwd",session="2",node="route"}', values: _x1440 0+200x60}
      - {series: 'pmuscope_node_packets_total{instance="a",app="fwd",session="2",node="route"}', values: _x1440 0+6000x60}
      - {series: 'pmuscope_node_measured_packets_total{instance="a",app="fwd",session="2",node="route",event="ticks"}', values: _x1440 0+6000x60}
      - {series: 'pmuscope_node_measured_events_total{instance="a",app="fwd",session="2",node="route",event="ticks"}', values: _x1440 0+900000x30 27600000+600000x29}
      - {series: 'pmuscope_node_probe_events_total{instance="a",app="fwd",session="2",node="route",event="ticks"}', values: _x1440 0x60}
      - {series: 'pmuscope_node_calls_total{instance="a",app="fwd",session="2",node="rx"}', values: _x1440 0+600x60}
      - {series: 'pmuscope_node_packets_total{instance="a",app="fwd",session="2",node="rx"}', values: _x1440 0+6000x60}
      - {series: 'pmuscope_node_measured_packets_total{instance="a",app="fwd",session="2",node="rx",event="ticks"}', values: _x1440 0+6000x60}
      - {series: 'pmuscope_node_measured_events_total{instance="a",app="fwd",session="2",node="rx",event="ticks"}', values: _x1440 0+900000x60}
      - {series: 'pmuscope_node_probe_events_total{instance="a",app="fwd",session="2",node="rx",event="ticks"}', values: _x1440 0x60}
      - {series: 'pmuscope_node_calls_total{instance="a",app="fwd",session="2",node="count"}', values: _x1440 0+200x60}
      - {series: 'pmuscope_node_packets_total{instance="a",app="fwd",session="2",node="count"}', values: _x1440 0+6000x60}
      - {series: 'pmuscope_node_measured_packets_total{instance="a",app="fwd",session="2",node="count",event="ticks"}', values: _x1440 0+6000x60}
      - {series: 'pmuscope_node_measured_events_total{instance="a",app="fwd",session="2",node="count",event="ticks"}', values: _x1440 0+12000x60}
      - {series: 'pmuscope_node_probe_events_total{instance="a",app="fwd",session="2",node="count",event="ticks"}', values: _x1440 0x60}
    alert_rule_test:
      - {eval_time: 24h10m, alertname: PmuscopeCostPerPacketRisen}
      - eval_time: 24h25m
        alertname: PmuscopeCostPerPacketRisen
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, app: fwd, node: route}
            exp_annotations:
              summary: route of fwd on a costs 50% more per packet than a day ago
              description: "`pmuscope profile APP --node NODE` names the functions inside the node."
      - {eval_time: 25h, alertname: PmuscopeCostPerPacketRisen}
