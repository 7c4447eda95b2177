groups:
  - name: sluice
    rules:
      - alert: SluiceHasNoLeader
        expr: absent(sluice_leading) or max by (job) (sluice_leading) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No manager leads, so nothing is granted. Nodes stop their work after the node cutoff.
      - alert: SluiceLostMesos
        expr: sluice_mesos_connected == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The manager has no connection to Mesos or Kubernetes, and cannot grow. `sluice doctor` says why.
      - alert: SluiceQueueFileRejected
        expr: sluice_queue_file_rejected == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The queue file on disk is not in force. `sluice queues` says why.
      - alert: SluiceNodesInTrouble
        expr: sluice_nodes{state=~"disconnected|unfit"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nodes are {{ $labels.state }}. `sluice nodes` names them."
      - alert: SluiceLosesLeases
        expr: increase(sluice_leases_ended_total{cause="lost"}[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: Leases are being lost with their nodes or blocks. `sluice events` has the causes.
      - alert: SluiceGetsNoOffers
        expr: sluice_leases_waiting{reason="no_offers"} > 0 and ignoring(reason) sluice_leases == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Asks wait, nothing runs, and Mesos offers nothing that fits. Check the role's quota and weight.
      - alert: SluiceHoldsMoreThanItLeases
        expr: sluice_cpus{kind="held"} > ignoring(kind) 2 * sluice_cpus{kind="leased"} + 16
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Sluice holds over twice what it leases. A floor or fixed profiles may be larger than they need be.
