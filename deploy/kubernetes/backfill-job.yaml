# A long load. It needs settings.yaml. Name your own months, ranges or list URLs in the command.
apiVersion: batch/v1
kind: Job
metadata:
  name: mirror-spider-backfill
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
        onExitCodes: {containerName: backfill, operator: In, values: [1, 2, 5]}
  template:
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
          image: mirror-spider:0.1.0
          # The lease of a pod that was killed lasts five minutes, and the next try waits for it.
          command: [mirror-spider, backfill, "arxiv:2411", "arxiv:2412", --wait-lock, 10m]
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
