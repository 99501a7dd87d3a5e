# Prometheus alert rules for ringlb. They assume that its scrape job is named "ringlb".
groups:
  - name: ringlb
    rules:
      - alert: RinglbControllerDown
        expr: up{job="ringlb"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no controller. If it still forwards, health is frozen."

      - alert: RinglbInterfaceDetached
        expr: ringlb_interface_attached == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.interface }} does not have the program. Run `ringlb doctor`."

      - alert: RinglbServiceDown
        expr: ringlb_service_all_down == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Every backend of {{ $labels.service }} is down."

      - alert: RinglbBackendDown
        expr: ringlb_backend_up == 0 unless ringlb_backend_drained == 1 unless ringlb_backend_leaving == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }} of {{ $labels.pool }} is down. `ringlb status` says why."

      # Ports or entries nearly used up, lasting drops, a controller that cannot publish, and more.
      - alert: RinglbProblem
        expr: ringlb_problem_info
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.kind }}: {{ $labels.fix }}. `ringlb status` has the details."

      - alert: RinglbFlowTableFilling
        expr: ringlb_flow_table_entries / ringlb_flow_table_capacity > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.table }} table is {{ $value | humanizePercentage }} full.
            Raise `{{ if eq $labels.table "nat" }}nat: flows{{ else }}tracked_flows{{ end }}`.

      - alert: RinglbMigrationStalled
        expr: ringlb_pool_migrating == 1 and changes(ringlb_pool_migration_ratio[1h]) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The migration of {{ $labels.pool }} has stood still for an hour."

      - alert: RinglbRolledBack
        expr: ringlb_pool_rolled_back == 1
        labels: {severity: warning}
        annotations:
          summary: "The migration of {{ $labels.pool }} rolled itself back. See `ringlb history`."

      - alert: RinglbClusterUnreachable
        expr: ringlb_pool_cluster_reachable == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The Redis Cluster of {{ $labels.pool }} does not answer, so its slots are frozen."

      - alert: RinglbFleetDisagrees
        expr: count by (job) (count by (job, fingerprint) (ringlb_info)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The balancers run {{ $value }} different configurations."
