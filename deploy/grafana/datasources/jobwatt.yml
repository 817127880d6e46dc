# For Grafana's provisioning/datasources folder, unless it has your Prometheus already.
apiVersion: 1
datasources:
  - name: Prometheus
    type: prometheus
    access: proxy
    url: http://localhost:9090
    jsonData:
      # The scrape interval, which $__rate_interval is made from.
      timeInterval: 15s
