# Set the image and the command, and create the Secret first, as docs/clusters.md says.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: consensus
spec:
  # The scheduler and the workers run the code of anyone who reaches them, so only this job's pods may.
  podSelector: &ours
    matchLabels: {dask.org/cluster-name: consensus}
  policyTypes: [Ingress]
  ingress:
    - from: [podSelector: *ours]
---
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: consensus
spec:
  job:
    spec:
      restartPolicy: Never
      <<: &pod
        automountServiceAccountToken: false
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          seccompProfile: {type: RuntimeDefault}
        volumes: [{name: scratch, emptyDir: {}}]
      containers:
        - name: job
          command: [consensus-dask, fuse, "s3://my-bucket/masks/{expert}/{image}.png", "s3://my-bucket/out.zarr"]
          envFrom: &credentials [secretRef: {name: consensus-s3}]
          resources: &modest
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 2Gi}
          <<: &container
            image: consensus-dask:latest
            workingDir: /tmp
            env: [{name: HOME, value: /tmp}]
            volumeMounts: [{name: scratch, mountPath: /tmp}]
            securityContext:
              readOnlyRootFilesystem: true
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
  cluster:
    spec:
      worker:
        replicas: 8
        spec:
          <<: *pod
          containers:
            - <<: *container
              name: worker
              command: [dask, worker, --name=$(DASK_WORKER_NAME), --nthreads=1, --memory-limit=4GiB, --no-dashboard]
              envFrom: *credentials
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {memory: 4Gi}
      scheduler:
        spec:
          <<: *pod
          containers:
            - <<: *container
              name: scheduler
              command: [dask, scheduler, --no-dashboard]
              resources: *modest
              ports: [{name: tcp-comm, containerPort: 8786}]
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: consensus, dask.org/component: scheduler}
          ports: [{name: tcp-comm, port: 8786, targetPort: tcp-comm}]
