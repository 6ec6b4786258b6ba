# Recording rules for `pmuscope export`. They take out the probe's own cost, and scale up what was sampled.
# A node with nothing measured in the last minute gets no value, and never a 0. Epochs are added together, so that a
# start or a reset does not look like a drop in traffic.
groups:
  - name: pmuscope
    rules:
      - record: node:pmuscope_packets:rate1m
        expr: sum without (epoch) (rate(pmuscope_node_packets_total[1m]))

      - record: node:pmuscope_measured_events:rate1m
        expr: |
          sum without (epoch) (
            clamp_min(rate(pmuscope_node_measured_events_total[1m]) - rate(pmuscope_node_probe_events_total[1m]), 0)
          )

      - record: node:pmuscope_events_per_packet:rate1m
        expr: |
          node:pmuscope_measured_events:rate1m / (sum without (epoch) (rate(pmuscope_node_measured_packets_total[1m])) > 0)

      # Per second. It is scaled by packets, or by calls for a node that has none.
      - record: node:pmuscope_events:rate1m
        expr: |
          node:pmuscope_events_per_packet:rate1m * ignoring (event) group_left () node:pmuscope_packets:rate1m
          or
          node:pmuscope_measured_events:rate1m / (sum without (epoch) (rate(pmuscope_node_measured_calls_total[1m])) > 0)
            * ignoring (event) group_left () sum without (epoch) (rate(pmuscope_node_calls_total[1m]))

      - record: node:pmuscope_idle_events:rate1m
        expr: |
          sum without (epoch) (
            clamp_min(rate(pmuscope_node_idle_measured_events_total[1m]) - rate(pmuscope_node_idle_probe_events_total[1m]), 0)
              / (rate(pmuscope_node_idle_measured_calls_total[1m]) > 0)
              * ignoring (event) group_left () rate(pmuscope_node_idle_calls_total[1m])
          )

      # Across the fleet. Each host weighs as much as its packets, however it samples.
      - record: app_node:pmuscope_events_per_packet:rate1m
        expr: |
          sum by (app, node, event) (
            node:pmuscope_events_per_packet:rate1m * ignoring (event) group_left () node:pmuscope_packets:rate1m
          )
          / sum by (app, node, event) (
            (node:pmuscope_events_per_packet:rate1m >= bool 0) * ignoring (event) group_left () node:pmuscope_packets:rate1m
          )

      - record: app:pmuscope_busy_ticks:rate1m
        expr: sum without (node, event) (node:pmuscope_events:rate1m{event="ticks"})

      - record: app:pmuscope_idle_ticks:rate1m
        expr: sum without (node, event) (node:pmuscope_idle_events:rate1m{event="ticks"})

      # The gauge holds a sleep that is still under way, so it is the better source.
      - record: app:pmuscope_off_cpu_ticks:rate1m
        expr: sum without (epoch) (clamp_min(delta(pmuscope_thread_off_cpu_ticks[1m]), 0)) / 60

      # The `or`s are for an application that is never idle, one that does nothing else, and one that only sleeps.
      # There is no value while a thread's waiting cannot be told from its work.
      - record: app:pmuscope_busy:ratio_rate1m
        expr: |
          (
            app:pmuscope_busy_ticks:rate1m / (
              app:pmuscope_busy_ticks:rate1m
                + (app:pmuscope_idle_ticks:rate1m or 0 * app:pmuscope_busy_ticks:rate1m)
                + (app:pmuscope_off_cpu_ticks:rate1m or 0 * app:pmuscope_busy_ticks:rate1m)
              > 0
            )
            or 0 * app:pmuscope_idle_ticks:rate1m
            or 0 * (app:pmuscope_off_cpu_ticks:rate1m > 0) and sum without (node) (node:pmuscope_packets:rate1m) == 0
          )
          unless sum without (node, event) (node:pmuscope_idle_events:rate1m{event="ticks",node="wait_or_work"})
            > 0.01 * app:pmuscope_idle_ticks:rate1m
