# `docker compose up` starts a simulated cluster, Prometheus, and Grafana at http://127.0.0.1:3000/.
# The three share one network, so that the files of deploy/ work as they are.
services:
  demo:
    build:
      context: .
      dockerfile: packaging/Containerfile
    command: ["demo", "--nodes=16", "--fault=all", "--web.listen-address=:10307"]
    read_only: true
    cap_drop: [ALL]
    ports:
      - "127.0.0.1:10307:10307"
      - "127.0.0.1:9090:9090"
      - "127.0.0.1:3000:3000"

  prometheus:
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/etc/jobwatt/deploy/prometheus.yml
      - --storage.tsdb.path=/prometheus
      # The default of 15 days is too few for last month's bill.
      - --storage.tsdb.retention.time=100d
    network_mode: service:demo
    volumes:
      - ./deploy:/etc/jobwatt/deploy:ro,z
      - ./alerts:/etc/jobwatt/alerts:ro,z
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    network_mode: service:demo
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /usr/share/jobwatt/dashboards/cluster.json
    volumes:
      - ./deploy/grafana/datasources:/etc/grafana/provisioning/datasources:ro,z
      - ./deploy/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro,z
      - ./dashboards:/usr/share/jobwatt/dashboards:ro,z

volumes:
  # Without a name, the data would be left behind by `docker compose down`.
  prometheus:
