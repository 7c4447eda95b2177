rule_files: [alerts.yml]
tests:
  - name: a healthy leader and its standby raise nothing
    interval: 1m
    input_series:
      - {series: 'sluice_leading{instance="a"}', values: 1+0x60}
      - {series: 'sluice_leading{instance="b"}', values: 0+0x60}
      - {series: sluice_mesos_connected, values: 1+0x60}
      - {series: sluice_queue_file_rejected, values: 0+0x60}
      - {series: 'sluice_nodes{state="ready"}', values: 9+0x60}
      - {series: 'sluice_leases_ended_total{cause="exited"}', values: 0+100x60}
      - {series: 'sluice_leases_waiting{reason="no_offers"}', values: 5+0x60}
      - {series: sluice_leases, values: 50+0x60}
      - {series: 'sluice_cpus{kind="held"}', values: 110+0x60}
      - {series: 'sluice_cpus{kind="leased"}', values: 100+0x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 45m, exp_samples: []}
  - name: each trouble raises its alert
    interval: 1m
    input_series:
      - {series: sluice_leading, values: 0+0x60}
      - {series: sluice_mesos_connected, values: 0+0x60}
      - {series: sluice_queue_file_rejected, values: 1+0x60}
      - {series: 'sluice_nodes{state="unfit"}', values: 1+0x60}
      - {series: 'sluice_leases_ended_total{cause="lost"}', values: 0+2x60}
      - {series: 'sluice_leases_waiting{reason="no_offers"}', values: 5+0x60}
      - {series: sluice_leases, values: 0+0x60}
      - {series: 'sluice_cpus{kind="held"}', values: 110+0x60}
      - {series: 'sluice_cpus{kind="leased"}', values: 10+0x60}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 45m
        exp_samples: [{labels: "{}", value: 7}]
  - name: the leader of one cluster does not hide that another has none
    interval: 1m
    input_series:
      - {series: 'sluice_leading{job="east"}', values: 1+0x10}
      - {series: 'sluice_leading{job="west"}', values: 0+0x10}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="SluiceHasNoLeader", job="west"}', value: 1}]
