apiVersion: 1
providers:
  - name: viewfuse
    type: file
    options:
      path: /etc/grafana/dashboards
