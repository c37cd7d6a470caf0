# This file starts a Dask scheduler and its workers, for --cluster. It needs settings.yaml.
# If a worker freezes, its work waits until the scheduler drops it. By default that takes five minutes.
# Whoever can connect to either can run any code there, with the workers' credentials.
# This policy keeps other pods out, but only if the cluster's network plugin enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dask-members-only
spec:
  podSelector:
    matchExpressions: [{key: mirror-spider/dask, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions: [{key: mirror-spider/dask, operator: Exists}]
    # Prometheus may read the coordinator's metrics.
    - ports: [{port: 9464}]
---
apiVersion: v1
kind: Service
metadata:
  name: dask-scheduler
spec:
  type: ClusterIP
  selector: {mirror-spider/dask: scheduler}
  ports: [{port: 8786}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dask-scheduler
spec:
  replicas: 1
  # Two schedulers behind one Service would split the workers between them.
  strategy: {type: Recreate}
  selector:
    matchLabels: {mirror-spider/dask: scheduler}
  template:
    metadata:
      labels: {mirror-spider/dask: scheduler}
    spec:
      automountServiceAccountToken: false
      # Variables made from Services' names could be taken for options.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: mirror-spider:0.2.0
          command: [dask, scheduler, --port, "8786", --no-dashboard]
          readinessProbe:
            tcpSocket: {port: 8786}
          resources:
            requests: {cpu: 500m, memory: 512Mi, ephemeral-storage: 256Mi}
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
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dask-worker
spec:
  replicas: 4
  selector:
    matchLabels: {mirror-spider/dask: worker}
  template:
    metadata:
      labels: {mirror-spider/dask: worker}
    spec:
      automountServiceAccountToken: false
      # Variables made from Services' names could be taken for options.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: mirror-spider:0.2.0
          # Verifying scales over processes, not threads. With no --memory-limit, Dask would divide the pod's
          # memory by the cores of the whole node.
          command: [dask, worker, "tcp://dask-scheduler:8786", --nthreads=1, --memory-limit=1GiB, --no-dashboard]
          envFrom:
            - configMapRef: {name: mirror-spider}
            - secretRef: {name: mirror-spider-s3}
          resources:
            requests: {cpu: "1", memory: 1Gi, ephemeral-storage: 1Gi}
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
