# These settings take the place of the configuration file, and every job reads them.
# Credentials go in a Secret named mirror-spider-s3: see docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mirror-spider
data:
  MIRROR_SPIDER_TO: s3://example-mirror
  # The ledger is fetched from here and saved back, so that no pod needs a volume. Keep it private.
  MIRROR_SPIDER_STATE: s3://example-state/mirror-spider
  # The nightly sync keeps these lists current. Put commas between them.
  # For all new papers of arXiv, set MIRROR_SPIDER_NEW to "1" instead.
  MIRROR_SPIDER_LIST: arxiv:cs.AI
  # A record that does not change is checked less and less often, but at least this often.
  MIRROR_SPIDER_REFRESH_MAX: 180d
  MIRROR_SPIDER_LOG_FORMAT: json
  # Prometheus can read the metrics here while a pod runs.
  MIRROR_SPIDER_METRICS_PORT: 0.0.0.0:9464
  AWS_REGION: us-east-1
