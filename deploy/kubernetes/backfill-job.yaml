# This Job loads long lists once. It needs settings.yaml.
# Name your own categories, months, ranges or list URLs in the command.
# The nightly runs exit 4 while this Job holds the mirror. To let them in, give it a --max-time, and run it each day.
apiVersion: batch/v1
kind: Job
metadata:
  name: mirror-spider-backfill
spec:
  # Each try resumes where the last one stopped, and waits up to six hours for a source or store that goes down.
  backoffLimit: 20
  podFailurePolicy:
    rules:
      # An eviction does not count as a try.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # Exit 2 and exit 5 need a person. Exit 1 is tried again, because a source may only be down.
      - action: FailJob
        onExitCodes: {containerName: backfill, operator: In, values: [2, 5]}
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
        - name: backfill
          image: mirror-spider:0.2.0
          # The lease of a pod that was killed lasts five minutes, and the next try waits for it.
          command: [mirror-spider, backfill, "arxiv:cs.AI", "arxiv:2412", --wait-lock, 10m]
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
