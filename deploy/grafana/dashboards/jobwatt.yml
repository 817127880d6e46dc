# For Grafana's provisioning/dashboards folder.
apiVersion: 1
providers:
  - name: jobwatt
    folder: jobwatt
    type: file
    options:
      # Where the three files of dashboards/ are.
      path: /usr/share/jobwatt/dashboards
