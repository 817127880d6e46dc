# Where vmalert sends alerts. Put your Alertmanager's address here.
static_configs:
  - targets: ["localhost:9093"]

alert_relabel_configs:
  # This adds the label slurm_node to other exporters' alerts, so that JobwattNodePoweredDown can inhibit
  # them. The instance node001.example.org:9100 becomes the slurm_node node001.
  - source_labels: [slurm_node, instance]
    regex: ";([^.:]+).*"
    target_label: slurm_node
