# SPDX-License-Identifier: GPL-2.0
rule_files: [../../../scripts/packaging/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'srpt_up{instance="none"}', values: 0x20}
      - {series: 'srpt_c_driver_loaded{instance="none"}', values: 0x20}
      - {series: 'srpt_up{instance="c"}', values: 0x20}
      - {series: 'srpt_c_driver_loaded{instance="c"}', values: 1x20}
      - {series: 'srpt_port_link_up{instance="ill"}', values: 0x20}
      - {series: 'srpt_oldest_command_seconds{instance="ill"}', values: 0+60x20}
      - {series: 'srpt_lun_failures_total{instance="ill"}', values: 0+1x20}
      - {series: 'srpt_refused_logins_total{instance="ill",reason="no_acl"}', values: 0+1x20}
      - {series: 'node_textfile_mtime_seconds{instance="ill",file="/a/srpt.prom"}', values: 0x20}
      - {series: 'srpt_up{instance="well"}', values: 1x20}
      - {series: 'srpt_c_driver_loaded{instance="well"}', values: 0x20}
      - {series: 'srpt_port_link_up{instance="well"}', values: 1x20}
      - {series: 'srpt_oldest_command_seconds{instance="well"}', values: 0.1x20}
      - {series: 'srpt_lun_failures_total{instance="well"}', values: 3x20}
      - {series: 'srpt_refused_logins_total{instance="well",reason="disabled"}', values: 0+1x20}
      - {series: 'node_textfile_mtime_seconds{instance="well",file="/a/srpt.prom"}', values: 0+60x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples:
          - {labels: '{alertname="SrptDown",instance="none"}', value: 1}
          - {labels: '{alertname="SrptRunsOnTheCDriver",instance="c"}', value: 1}
          - {labels: '{alertname="SrptFiguresAreOld",instance="ill"}', value: 1}
          - {labels: '{alertname="SrptLinkDown",instance="ill"}', value: 1}
          - {labels: '{alertname="SrptCommandStuck",instance="ill"}', value: 1}
          - {labels: '{alertname="SrptLunFailing",instance="ill"}', value: 1}
          - {labels: '{alertname="SrptLoginsRefused",instance="ill"}', value: 1}
