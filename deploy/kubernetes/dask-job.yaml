# This Job makes a first copy of another mirror, on the workers of dask-cluster.yaml.
# Apply settings.yaml, then dask-cluster.yaml, and then this file.
# You can run backfill and audit in the same way.
apiVersion: batch/v1
kind: Job
metadata:
  name: mirror-spider-follow
spec:
  # Each try resumes where the last one stopped.
  backoffLimit: 20
  podFailurePolicy:
    rules:
      # An eviction does not count as a try.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # Exit 2 and exit 5 need a person. Exit 1 is tried again, because a source may only be down.
      - action: FailJob
        onExitCodes: {containerName: follow, operator: In, values: [2, 5]}
  template:
    metadata:
      # The network policy lets only pods with this label reach the scheduler.
      labels: {mirror-spider/dask: coordinator}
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
        - name: follow
          image: mirror-spider:0.2.0
          # The lease of a pod that was killed lasts five minutes, and the next try waits for it.
          command:
            - mirror-spider
            - follow
            - https://mirror.example.org
            - --cluster=tcp://dask-scheduler:8786
            - --wait-lock=10m
            - --wait-outage=6h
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
