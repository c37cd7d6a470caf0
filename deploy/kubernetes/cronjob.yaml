# This CronJob brings the mirror up to date each night. settings.yaml says what the mirror keeps.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: mirror-spider-sync
spec:
  # The run starts after arXiv's nightly update, which is at about 02:30 UTC in the US summer and 03:30 UTC in winter.
  # Choose a minute of your own, so that mirrors do not all come at once.
  schedule: "17 5 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  failedJobsHistoryLimit: 5
  jobTemplate:
    spec:
      # A run does its own retrying, and the next night takes up what is left.
      backoffLimit: 0
      # This is nine hours, so it ends only a run that hangs beyond its --max-time.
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
              command: [mirror-spider, sync, --max-time=8h, --wait-lock=10m, --wait-outage=1h]
              envFrom:
                - configMapRef: {name: mirror-spider}
                - secretRef: {name: mirror-spider-s3}
              ports: [{name: metrics, containerPort: 9464}]
              resources:
                # The disk holds the ledger and a copy of it. Its size is an estimate for all of arXiv.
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
