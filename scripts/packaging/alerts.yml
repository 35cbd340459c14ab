# SPDX-License-Identifier: GPL-2.0
#
# Prometheus's alert rules for the figures of "srptctl metrics".
groups:
  - name: srpt
    rules:
      - alert: SrptDown
        expr: srpt_up == 0 and srpt_c_driver_loaded == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no SRP target. Run srptctl doctor."
      - alert: SrptRunsOnTheCDriver
        expr: srpt_c_driver_loaded == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves with the C driver, which matches no address. See its kernel log."
      - alert: SrptFiguresAreOld
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?srpt.prom"} > 300
        labels: {severity: warning}
        annotations:
          summary: "srptctl-metrics.timer has stopped on {{ $labels.instance }}."
      - alert: SrptLinkDown
        expr: srpt_port_link_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The link of {{ $labels.port }} on {{ $labels.instance }} is down."
      - alert: SrptCommandStuck
        expr: srpt_oldest_command_seconds > 30
        labels: {severity: critical}
        annotations:
          summary: "A command of {{ $labels.peer }} is stuck on {{ $labels.instance }}. Run srptctl doctor."
      - alert: SrptLunFailing
        expr: increase(srpt_lun_failures_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Commands fail on LUN {{ $labels.lun }} of {{ $labels.acl }} on {{ $labels.instance }}."
      - alert: SrptLoginsRefused
        expr: increase(srpt_refused_logins_total{reason!="disabled"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.port }} on {{ $labels.instance }} refuses logins: {{ $labels.reason }}."
