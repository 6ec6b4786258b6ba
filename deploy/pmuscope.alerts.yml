# Alerts for `pmuscope export`. They read the series that pmuscope.rules.yml records, so load both files.
groups:
  - name: pmuscope-alerts
    rules:
      - alert: PmuscopeDataplaneDown
        expr: max without (pid, bundle) (pmuscope_app_info{state=~"crashed|frozen"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.app }} on {{ $labels.instance }} is down: {{ $labels.state }}"
          description: "`pmuscope show {{ $labels.session }}` has its last totals."

      # This sees a deadlock or an endless loop, and a frozen process that the exporter cannot see in /proc. Only a loop
      # that has been seen to poll counts, as one that sleeps while it has no traffic has not stalled.
      - alert: PmuscopeDataplaneStalled
        expr: |
          app:pmuscope_laps:rate1m == 0
          and max without (node) (max_over_time(node:pmuscope_idle_calls:rate1m[1d])) > 1000
          and on (job, instance, session) pmuscope_app_up == 1
          and on (job, instance, session) pmuscope_app_counting == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.app }} on {{ $labels.instance }} has stopped polling"
          description: "`pmuscope profile -p PID` says where a worker is spinning, unless it is asleep."

      # An application that exits in good order leaves no series. If that was planned, the alert ends after an hour.
      - alert: PmuscopeDataplaneGone
        expr: |
          group by (job, instance, app) (max_over_time(pmuscope_app_up[1h]))
          unless group by (job, instance, app) (pmuscope_app_up)
          and on (job, instance) up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} on {{ $labels.instance }} has exited, and has not started again"

      # The limit is one packet in a thousand, of those that the application's busiest node has.
      - alert: PmuscopePacketsLost
        expr: |
          device:pmuscope_lost_packets:rate1m
            > on (job, instance, session) group_left ()
          0.001 * max by (job, instance, session) (node:pmuscope_packets:rate1m)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} on {{ $labels.instance }} loses {{ $value | humanize }} packets/s on {{ $labels.lost_on }}"
          description: "On receive, see `pmuscope capacity {{ $labels.session }}`. On transmit, see the link, the peer and `pmuscope pcie`."

      # The load is the packet rate over the capacity. A polling loop is `busy` all the time long before it is full.
      # The capacity is that of a whole CPU, and a thread that shares its CPU has only its share of that.
      - alert: PmuscopeCoreNearCapacity
        expr: max without (epoch) (pmuscope_thread_load / pmuscope_thread_cpu_share or pmuscope_thread_load) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A core of {{ $labels.app }} on {{ $labels.instance }} is at up to {{ $value | humanizePercentage }} of its capacity"
          description: "`pmuscope capacity {{ $labels.session }}` names the thread, and the bursts that the figure rests on."

      # The last half hour is held against the same half hour a day ago. A packet costs more in a smaller burst, so a
      # node whose bursts have shrunk with the traffic is left out. So is one with under 5% of the application's cost.
      - alert: PmuscopeCostPerPacketRisen
        expr: |
          avg_over_time(instance_node:pmuscope_ticks_per_packet:rate1m[30m])
            / (avg_over_time(instance_node:pmuscope_ticks_per_packet:rate1m[30m] offset 1d) > 0) - 1 > 0.2
          and avg_over_time(instance_node:pmuscope_packets_per_call:rate1m[30m])
            > 0.9 * avg_over_time(instance_node:pmuscope_packets_per_call:rate1m[30m] offset 1d)
          and sum by (job, instance, app, node) (avg_over_time(node:pmuscope_events:rate1m{event="ticks"}[30m]))
            > on (job, instance, app) group_left ()
            0.05 * sum by (job, instance, app) (avg_over_time(app:pmuscope_busy_ticks:rate1m[30m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} of {{ $labels.app }} on {{ $labels.instance }} costs {{ $value | humanizePercentage }} more per packet than a day ago"
          description: "`pmuscope profile APP --node NODE` names the functions inside the node."

      - alert: PmuscopeExporterDown
        expr: up{job="pmuscope"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The exporter on {{ $labels.instance }} does not answer, so its dataplanes are not watched"
