# `docker compose up` trains the demo models, serves them, and monitors the server.
name: viewfuse

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  train:
    <<: *confined
    image: viewfuse:0.2.0-train
    # The name is local: a public registry's image of that name would be a stranger's.
    pull_policy: build
    build:
      context: .
      target: train
      args:
        TORCH_INDEX: ${TORCH_INDEX:-}
        EXTRAS: ${TRAIN_EXTRAS:-}
    environment:
      VIEWFUSE_STATE_DIR: /state
    volumes:
      - models:/models
      - state:/state

  viewfuse:
    <<: *confined
    image: viewfuse:0.2.0-cpu
    pull_policy: build
    build:
      context: .
      target: cpu
    depends_on:
      train:
        condition: service_completed_successfully
    environment:
      - VIEWFUSE_API_KEY
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - models:/models:ro
    stop_grace_period: 45s
    restart: unless-stopped

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    environment:
      - VIEWFUSE_API_KEY
    # /metrics needs the API key where one is set, and Prometheus takes it from a file only.
    entrypoint: [sh, -c]
    command:
      - >-
        printf %s "$${VIEWFUSE_API_KEY:-none}" > /tmp/api-key &&
        exec prometheus --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.1
    depends_on: [prometheus]
    environment:
      # Anyone who reaches the port may look. There is no account, and so no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/viewfuse.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

volumes:
  models:
  state:
  prometheus:
  grafana:
