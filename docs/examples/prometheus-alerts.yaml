# For the series of --prometheus, as node_exporter's textfile collector serves them. Add this file to rule_files.
groups:
  - name: selftest
    rules:
      # A drill alerts too, since that is what it is for. Route by the label drill="true".
      - alert: SelftestBlamesTheNode
        expr: selftest_info{status=~"fault|reboot|slow|hang", reason!~".*_limited|below_min"}
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} failed its GPU test: {{ $labels.reason }}"
      - alert: SelftestDidNotPass
        expr: >-
          selftest_info{status!~"pass|warn|fault|reboot|slow|hang"}
          or selftest_info{status="slow", reason=~".*_limited|below_min"}
        labels: {severity: warning}
        annotations:
          summary: "The GPU test on {{ $labels.instance }} did not pass, and blames no hardware there: {{ $labels.reason }}"
      - alert: SelftestWouldHaveFailed
        expr: selftest_untolerated_exit_code != 0 and selftest_exit_code == 0
        labels: {severity: info}
        annotations:
          summary: "Without --tolerate, the GPU test on {{ $labels.instance }} would have exited {{ $value }}"
      # The file outlasts a reboot, and would go on saying "pass".
      - alert: SelftestHasNotRunSinceBoot
        expr: selftest_last_run_timestamp_seconds < node_boot_time_seconds
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The GPUs of {{ $labels.instance }} have not been tested since it booted"
