# For `promtool test rules`: each alert fires for its own fault, at the rules' real durations.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a healthy server, and a model with too few rows to judge
    interval: 1m
    input_series:
      - {series: 'up{job="viewfuse"}', values: 1x60}
      - {series: viewfuse_ready, values: 1x60}
      - {series: viewfuse_store_up, values: 1x60}
      - {series: 'viewfuse_requests_total{route="/v2/models/{name}/infer", status="200"}', values: 0+1000x60}
      - {series: 'viewfuse_requests_total{route="/v2/models/{name}/infer", status="500"}', values: 3x60}
      - {series: 'viewfuse_requests_total{route="/health/ready", status="503"}', values: 0+100x60}
      - {series: 'viewfuse_reloads_total{result="failed"}', values: 1x60}
      - {series: 'viewfuse_ood_expected_ratio{model="busy"}', values: 0.05x60}
      - {series: 'viewfuse_predictions_total{model="busy"}', values: 0+1000x60}
      - {series: 'viewfuse_ood_total{model="busy"}', values: 0+70x60}
      - {series: 'viewfuse_view_missing_total{model="busy", view="rare"}', values: 0+900x60}
      - {series: 'viewfuse_view_ood_total{model="busy", view="rare"}', values: 0+7x60}
      - {series: 'viewfuse_view_conflict_total{model="busy", view="rare"}', values: 0+7x60}
      - {series: 'viewfuse_view_filled_total{model="busy", view="rare"}', values: 0+300x60}
      - {series: 'viewfuse_drifted_columns{model="busy", view="rare"}', values: 0x60}
      - {series: 'viewfuse_ood_expected_ratio{model="quiet"}', values: 0.05x60}
      - {series: 'viewfuse_predictions_total{model="quiet"}', values: 0+2x60}
      - {series: 'viewfuse_ood_total{model="quiet"}', values: 0+2x60}
      - {series: 'viewfuse_view_missing_total{model="quiet", view="a"}', values: 0x60}
      - {series: 'viewfuse_view_ood_total{model="quiet", view="a"}', values: 0+2x60}
      - {series: 'viewfuse_view_conflict_total{model="quiet", view="a"}', values: 0+2x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 60m, exp_samples: []}

  - name: every fault
    interval: 1m
    input_series:
      - {series: 'up{job="viewfuse"}', values: 0x60}
      - {series: viewfuse_ready, values: 0x60}
      - {series: viewfuse_store_up, values: 0x60}
      - {series: 'viewfuse_requests_total{route="/v1/models/{name}:predict", status="200"}', values: 0+1000x60}
      - {series: 'viewfuse_requests_total{route="/v1/models/{name}:predict", status="503"}', values: 0+20x60}
      - {series: 'viewfuse_requests_total{route="/v1/models/{name}:predict", status="500"}', values: 0x57 1x2}
      - {series: 'viewfuse_request_duration_seconds_bucket{route="/v1/models/{name}:predict", le="1.0"}', values: 0+950x60}
      - {series: 'viewfuse_request_duration_seconds_bucket{route="/v1/models/{name}:predict", le="2.5"}', values: 0+1000x60}
      - {series: 'viewfuse_request_duration_seconds_bucket{route="/v1/models/{name}:predict", le="+Inf"}', values: 0+1000x60}
      - {series: 'viewfuse_reloads_total{result="failed"}', values: 0x54 1x5}
      - {series: 'viewfuse_ood_expected_ratio{model="m"}', values: 0.05x60}
      - {series: 'viewfuse_predictions_total{model="m"}', values: 0+1000x60}
      - {series: 'viewfuse_ood_total{model="m"}', values: 0+250x60}
      - {series: 'viewfuse_view_missing_total{model="m", view="rare"}', values: 0+900x60}
      - {series: 'viewfuse_view_ood_total{model="m", view="rare"}', values: 0+90x60}
      - {series: 'viewfuse_view_conflict_total{model="m", view="rare"}', values: 0+50x60}
      - {series: 'viewfuse_view_filled_total{model="m", view="rare"}', values: 0x45 100+100x14}
      - {series: 'viewfuse_view_missing_total{model="m", view="gone"}', values: 0x45 1000+1000x14}
      - {series: 'viewfuse_drifted_columns{model="m", view="rare"}', values: 0x50 2x9}
      - {series: 'viewfuse_view_ood_total{model="m", view="gone"}', values: 0x60}
    promql_expr_test:
      - expr: count by (alertname, view) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="ViewfuseDown"}', value: 1}
          - {labels: '{alertname="ViewfuseNotReady"}', value: 1}
          - {labels: '{alertname="ViewfuseStoreDown"}', value: 1}
          - {labels: '{alertname="ViewfuseServerErrors"}', value: 1}
          - {labels: '{alertname="ViewfuseOverloaded"}', value: 1}
          - {labels: '{alertname="ViewfuseSlow"}', value: 1}
          - {labels: '{alertname="ViewfuseReloadFailed"}', value: 1}
          - {labels: '{alertname="ViewfuseInputDrift"}', value: 1}
          - {labels: '{alertname="ViewfuseColumnDrift", view="rare"}', value: 1}
          - {labels: '{alertname="ViewfuseViewBroken", view="rare"}', value: 1}
          - {labels: '{alertname="ViewfuseViewInConflict", view="rare"}', value: 1}
          - {labels: '{alertname="ViewfuseCellsFilled", view="rare"}', value: 1}
          - {labels: '{alertname="ViewfuseViewMissing", view="gone"}', value: 1}

  - name: the last replica has gone
    interval: 1m
    input_series:
      - {series: 'up{job="viewfuse"}', values: 1x10 stale}
      - {series: 'up{job="another"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples:
          - {labels: '{alertname="ViewfuseAbsent"}', value: 1}
