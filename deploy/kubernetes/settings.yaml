# Shared by every job. Credentials go in a Secret named mirror-spider-s3; see docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mirror-spider
data:
  MIRROR_SPIDER_TO: s3://example-mirror
  # The ledger is fetched from here and saved back, so that no pod needs a volume. Keep it private.
  MIRROR_SPIDER_STATE: s3://example-state/mirror-spider
  MIRROR_SPIDER_LOG_FORMAT: json
  # Live metrics, for Prometheus to scrape while a pod runs.
  MIRROR_SPIDER_METRICS_PORT: 0.0.0.0:9464
  AWS_REGION: us-east-1
