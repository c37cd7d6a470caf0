# The nightly crawl. It needs settings.yaml.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: mirror-spider-sync
spec:
  # After arXiv's nightly update, at about 02:30 UTC in the US summer and 03:30 UTC in winter.
  # Choose a minute of your own, so that mirrors do not come at once.
  schedule: "17 5 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  failedJobsHistoryLimit: 5
  jobTemplate:
    spec:
      # A run does its own retrying, and the next night takes up what is left.
      backoffLimit: 0
      # Nine hours: only a run that hangs outlives --max-time.
      activeDeadlineSeconds: 32400
      template:
        metadata:
          annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
        spec:
          # SIGTERM ends a run within 20 s.
          terminationGracePeriodSeconds: 30
          restartPolicy: Never
          automountServiceAccountToken: false
          # Variables made from Services' names could be taken for options.
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: sync
              image: mirror-spider:0.2.0
              command:
                - mirror-spider
                - sync
                - --new
                - --refresh-after=90d
                - --refresh-max=180d
                - --max-time=8h
                - --wait-lock=10m
                - --wait-outage=1h
              envFrom:
                - configMapRef: {name: mirror-spider}
                - secretRef: {name: mirror-spider-s3}
              ports: [{name: metrics, containerPort: 9464}]
              resources:
                # The disk holds the ledger, of gigabytes for a full mirror, and a copy of it while it is saved.
                requests: {cpu: 500m, memory: 512Mi, ephemeral-storage: 10Gi}
                limits: {memory: 1Gi, ephemeral-storage: 20Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: data, emptyDir: {}}
            - {name: tmp, emptyDir: {}}
