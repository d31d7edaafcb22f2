# A Ray cluster that has GPU workers only while they are needed, and a nightly run that joins it.
# It needs KubeRay 1.6 or later, and the image of the Dockerfile beside it, in a registry that your nodes can reach.
# docs/installing.md says what has been checked. This file has not been applied to a Kubernetes cluster.
# The token does not encrypt Ray's traffic, so keep the cluster's ports inside the namespace.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: tuner
spec:
  rayVersion: "2.61.0"
  # KubeRay makes a Secret with the cluster's name, and gives its token to every container of the cluster.
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {idleTimeoutSeconds: 120}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        containers:
          - name: head
            image: variant-tuner:0.1.0
            resources:
              limits: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
    - groupName: gpus
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: variant-tuner:0.1.0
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
    max_devices = 2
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
          securityContext: {fsGroup: 1000}  # lets the image's user write to the store
          containers:
            - name: nightly
              image: variant-tuner:0.1.0
              env:
                - {name: RAY_AUTH_MODE, value: token}
                - name: RAY_AUTH_TOKEN
                  valueFrom: {secretKeyRef: {name: tuner, key: auth_token}}
              # The search process must run on a Ray node, so this pod joins as a node that is given no work.
              # SIGTERM is passed on, so that a night that is stopped publishes the shapes that it has finished.
              # Exit status 3 means that nothing better was found.
              command: [bash, -c]
              args:
                - |
                  ray start --address=tuner-head-svc:6379 --num-cpus=0 --num-gpus=0 --object-store-memory=268435456 || exit 1
                  tuner nightly --config /config/tuner.toml &
                  trap 'kill -TERM $!; wait $!; exit' TERM
                  wait $! || [ $? -eq 3 ]
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts: [{name: store, mountPath: /store}, {name: config, mountPath: /config}]
          volumes:
            - {name: store, persistentVolumeClaim: {claimName: tuner-store}}
            - {name: config, configMap: {name: tuner}}
