global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: viewfuse
    authorization:
      credentials_file: /tmp/api-key
    static_configs:
      - targets: ["viewfuse:8000"]
