apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  # Needs KEDA. Without it, leave this out and set the Deployment's replicas.
  - autoscaling.yaml
  # Needs the Prometheus Operator.
  - pod-monitor.yaml
# Each file is a pipeline. The map keeps its name, so the pods reload a change and are not replaced.
configMapGenerator:
  - name: faucet-orders
    files: [pipeline.yaml]
    options: {disableNameSuffixHash: true}
images:
  # Add newName: with the name under which you pushed the image.
  - {name: faucet, newTag: 0.1.0}
