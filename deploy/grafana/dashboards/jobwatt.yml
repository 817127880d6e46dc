# Copy this file to Grafana's provisioning/dashboards folder.
apiVersion: 1
providers:
  - name: jobwatt
    folder: jobwatt
    type: file
    options:
      # The folder with jobwatt's dashboards. The packages install them here.
      path: /usr/share/jobwatt/dashboards
