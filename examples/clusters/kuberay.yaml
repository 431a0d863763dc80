# Rollyard on KubeRay. This has not been run on a real installation.
#
#   ray get-auth-token --generate > /dev/null
#   kubectl create secret generic rollyard-token --from-file=auth_token=$HOME/.ray/auth_token
#   kubectl create secret generic rollyard-s3 --from-env-file=s3.env    # the AWS_... variables
#   kubectl apply -f kuberay.yaml
#   kubectl port-forward service/rollyard-head-svc 8265 &
#   rollyard job submit arm-reach --address http://127.0.0.1:8265 --out s3://BUCKET/arm-reach
#
# A pod's disk ends with the pod, so keep runs in a bucket.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rollyard
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    # The learner runs here, and these CPUs stay its own.
    rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
    template:
      spec:
        containers:
          - name: head
            image: REGISTRY/rollyard
            env: &token
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: {name: rollyard-token, key: auth_token}
            envFrom:
              - secretRef: {name: rollyard-s3}
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: simulators
      # A run with `workers: auto` follows a change of this number.
      replicas: 2
      minReplicas: 0
      maxReplicas: 16
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: simulator
              image: REGISTRY/rollyard
              env: *token
              resources:
                requests: {cpu: "8", memory: 16Gi}
                limits: {cpu: "8", memory: 16Gi}
