# For a Prometheus in the cluster that may list pods. Mount the secret "viewfuse" at /etc/viewfuse.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: viewfuse
    # /metrics needs the API key, which a scrape by annotation cannot send.
    authorization:
      credentials_file: /etc/viewfuse/api-key
    kubernetes_sd_configs:
      - role: pod
        # A pod of another namespace could take this label, and would be sent the key.
        namespaces: {own_namespace: true}
    relabel_configs:
      - action: keep
        source_labels:
          - __meta_kubernetes_pod_label_app_kubernetes_io_name
          - __meta_kubernetes_pod_container_port_name
          - __meta_kubernetes_pod_phase
        regex: viewfuse;http;Running
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: instance
