groups:
  - name: viewfuse-server
    rules:
      - alert: ViewfuseDown
        expr: up{job="viewfuse"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses Prometheus's API key."

      # With no replica left there is no target, and so no `up` to compare.
      - alert: ViewfuseAbsent
        expr: absent(up{job="viewfuse"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus finds no viewfuse server to scrape."

      - alert: ViewfuseNotReady
        expr: viewfuse_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} runs, and has no model to serve."

      - alert: ViewfuseServerErrors
        expr: sum by (instance) (increase(viewfuse_requests_total{status="500"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} answered with 500: its device or the server is at fault."

      - alert: ViewfuseOverloaded
        expr: >-
          sum(rate(viewfuse_requests_total{route=~".*(predict|infer)", status="503"}[5m]))
          / sum(rate(viewfuse_requests_total{route=~".*(predict|infer)"}[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of prediction requests get a 503."

      - alert: ViewfuseSlow
        expr: >-
          histogram_quantile(0.99, sum by (le)
          (rate(viewfuse_request_duration_seconds_bucket{route=~".*(predict|infer)"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One prediction request in 100 takes over {{ $value | humanizeDuration }}."

      - alert: ViewfuseReloadFailed
        expr: increase(viewfuse_reloads_total{result="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a new artifact. Its log says why."

      - alert: ViewfuseStoreDown
        expr: viewfuse_store_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its store, so it keeps no rows and takes no labels."

  # Shares are judged from 100 rows up, so that a quiet model raises nothing by chance.
  - name: viewfuse-models
    rules:
      - record: model:viewfuse_rows:increase5m
        expr: sum by (model) (increase(viewfuse_predictions_total[5m]))

      - record: model_view:viewfuse_present_rows:increase5m
        expr: >-
          model:viewfuse_rows:increase5m
          - on (model) group_right sum by (model, view) (increase(viewfuse_view_missing_total[5m]))

      - alert: ViewfuseViewBroken
        expr: >-
          sum by (model, view) (increase(viewfuse_view_ood_total[5m]))
          / (model_view:viewfuse_present_rows:increase5m >= 100)
          > on (model) group_left max by (model) (viewfuse_ood_expected_ratio) + 0.25
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            View {{ $labels.view }} of {{ $labels.model }} is unlike its training data in
            {{ $value | humanizePercentage }} of rows. Check its source.

      # A view that is frozen at a real reading, or shows another row, looks familiar by itself.
      - alert: ViewfuseViewInConflict
        expr: >-
          sum by (model, view) (increase(viewfuse_view_conflict_total[5m]))
          / (model_view:viewfuse_present_rows:increase5m >= 100) > 0.25
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            View {{ $labels.view }} of {{ $labels.model }} contradicts the other views in
            {{ $value | humanizePercentage }} of rows. Check that it is fresh, and joined rightly.

      # A column that goes empty adds one filled cell to each row that has its view.
      - alert: ViewfuseCellsFilled
        expr: >-
          sum by (model, view) (increase(viewfuse_view_filled_total[5m]))
          / (model_view:viewfuse_present_rows:increase5m >= 100)
          > sum by (model, view) (increase(viewfuse_view_filled_total[1d]))
          / (sum by (model) (increase(viewfuse_predictions_total[1d]))
          - on (model) group_right sum by (model, view) (increase(viewfuse_view_missing_total[1d])))
          + 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            View {{ $labels.view }} of {{ $labels.model }} has {{ $value | humanize }} empty or
            unknown cells a row, far more than over the last day. An answer's `filled` names them.

      # Some views are often absent by design, so each is compared with its own past.
      - alert: ViewfuseViewMissing
        expr: >-
          sum by (model, view) (increase(viewfuse_view_missing_total[5m]))
          / on (model) group_left () (model:viewfuse_rows:increase5m >= 100)
          > sum by (model, view) (increase(viewfuse_view_missing_total[1d]))
          / on (model) group_left sum by (model) (increase(viewfuse_predictions_total[1d])) + 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            View {{ $labels.view }} of {{ $labels.model }} is missing from
            {{ $value | humanizePercentage }} of rows, far more than over the last day.

      - alert: ViewfuseColumnDrift
        expr: max by (model, view) (viewfuse_drifted_columns) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Columns of view {{ $labels.view }} of {{ $labels.model }} have drifted: {{ $value }}.
            The server's page /drift names them, and says how.

      - alert: ViewfuseInputDrift
        expr: >-
          sum by (model) (increase(viewfuse_ood_total[5m]))
          / (model:viewfuse_rows:increase5m >= 100)
          > max by (model) (viewfuse_ood_expected_ratio) + 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the rows given to {{ $labels.model }} are out of
            distribution, so its probabilities and prediction sets may not hold.
