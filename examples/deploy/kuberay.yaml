# A Ray cluster of GPU workers, and a nightly run that joins it. It has not been run on Kubernetes.
# Build the image yourself: the same Python, this package, a CUDA build of torch, g++ and nvcc.
# Ray runs whatever its clients send, so keep the cluster's ports inside the namespace.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: tuner
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        containers:
          - name: head
            image: variant-tuner:latest
            env: &quiet [{name: RAY_USAGE_STATS_ENABLED, value: "0"}]
  workerGroupSpecs:
    - groupName: gpus
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: variant-tuner:latest
              env: *quiet
              resources:
                limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "1"}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tuner
data:
  tuner.toml: |
    suites = ["cholesky15"]
    devices = ["cuda"]
    ray_address = "tuner-head-svc:6379"
    budget = "2h"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tuner-store
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 20Gi}}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: tuner-nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Europe/Berlin
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: nightly
              image: variant-tuner:latest
              env: [{name: RAY_USAGE_STATS_ENABLED, value: "0"}, {name: TUNER_STORE, value: /store}]
              # The search process must run on a Ray node, so this pod joins as a node that is given no work.
              command: [sh, -c]
              args:
                - |
                  ray start --address=tuner-head-svc:6379 --num-cpus=0 --num-gpus=0 || exit 1
                  tuner nightly --config /config/tuner.toml || [ $? -eq 3 ]
              volumeMounts: [{name: store, mountPath: /store}, {name: config, mountPath: /config}]
          volumes:
            - {name: store, persistentVolumeClaim: {claimName: tuner-store}}
            - {name: config, configMap: {name: tuner}}
