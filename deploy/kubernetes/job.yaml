# Set the image and the command, and create the two Secrets first, as docs/guides/clusters.md says.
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
          fsGroup: 65532
          seccompProfile: {type: RuntimeDefault}
        volumes:
          - {name: scratch, emptyDir: {}}
          # No pod starts until this Secret exists. Mode 288 is 0440: only the pod's group may read the key.
          - {name: tls, secret: {secretName: consensus-tls, defaultMode: 288}}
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
            env:
              - {name: HOME, value: /tmp}
              # The operator would set a tcp:// address. The host is this DaskJob's name, followed by "-scheduler".
              - {name: DASK_SCHEDULER_ADDRESS, value: "tls://consensus-scheduler:8786"}
              - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
              - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /tls/tls.crt}
              - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT, value: /tls/tls.crt}
              - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY, value: /tls/tls.key}
              - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT, value: /tls/tls.crt}
              - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY, value: /tls/tls.key}
              - {name: DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT, value: /tls/tls.crt}
              - {name: DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY, value: /tls/tls.key}
              # Without this module, one TLS connection that breaks takes all others of its process with it.
              - {name: DASK_DISTRIBUTED__SCHEDULER__PRELOAD, value: &preload "['consensus_dask.execution.tls']"}
              - {name: DASK_DISTRIBUTED__NANNY__PRELOAD, value: *preload}
              - {name: DASK_DISTRIBUTED__WORKER__PRELOAD, value: *preload}
            volumeMounts:
              - {name: scratch, mountPath: /tmp}
              - {name: tls, mountPath: /tls, readOnly: true}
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
              command: [dask, worker, --name=$(DASK_WORKER_NAME), --nthreads=1, --memory-limit=4GiB]
              # Dask serves status pages over plain HTTP even without a dashboard, so they stay on loopback.
              args: &private [--protocol=tls, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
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
              command: [dask, scheduler]
              args: *private
              resources: *modest
              ports: [{name: tcp-comm, containerPort: 8786}]
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: consensus, dask.org/component: scheduler}
          ports: [{name: tcp-comm, port: 8786, targetPort: tcp-comm}]
