# A first copy of another mirror, on the workers of dask-cluster.yaml. backfill and audit run the same way.
apiVersion: batch/v1
kind: Job
metadata:
  name: mirror-spider-follow
spec:
  # Each try resumes where the last one stopped.
  backoffLimit: 6
  podFailurePolicy:
    rules:
      # An eviction does not count as a try.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # Failed records, wrong usage, or a person must act: trying again at once would not help.
      - action: FailJob
        onExitCodes: {containerName: follow, operator: In, values: [1, 2, 5]}
  template:
    metadata:
      # The network policy lets only pods with this label reach the scheduler.
      labels: {mirror-spider/dask: coordinator}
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
          image: mirror-spider:0.1.0
          # The lease of a pod that was killed lasts five minutes, and the next try waits for it.
          command:
            - mirror-spider
            - follow
            - https://mirror.example.org
            - --cluster=tcp://dask-scheduler:8786
            - --wait-lock=10m
          envFrom:
            - configMapRef: {name: mirror-spider}
            - secretRef: {name: mirror-spider-s3}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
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
