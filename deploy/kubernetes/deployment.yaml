apiVersion: apps/v1
kind: Deployment
metadata:
  name: faucet-orders
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: faucet
      app.kubernetes.io/instance: orders
  template:
    metadata:
      labels: *labels
    spec:
      # faucet takes up to 25 s to settle its rows, and then 4 s to close.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: faucet
          image: faucet
          args: [run, /etc/faucet, --watch]
          env:
            - name: AMQP_URL
              valueFrom:
                secretKeyRef: {name: faucet-orders, key: AMQP_URL}
            # Without it, the console and the API show no record and change nothing.
            - name: FAUCET_TOKEN
              valueFrom:
                secretKeyRef: {name: faucet-orders, key: FAUCET_TOKEN, optional: true}
            # The kubelet and Prometheus come by the pod's address.
            - {name: FAUCET_LISTEN, value: "0.0.0.0:9464"}
            - {name: FAUCET_MAX_BUFFERED_BYTES, value: "134217728"}
            - {name: FAUCET_LOG_FORMAT, value: json}
          ports:
            - {name: metrics, containerPort: 9464}
          # Not /readyz: a restart cures no broker, and spends a delivery of each message held.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # A rollout waits until every pipeline of the new pods is connected.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          # Raise the memory with FAUCET_MAX_BUFFERED_BYTES, and for very large messages.
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # With a subPath, the kubelet would not update the files.
            - {name: pipeline, mountPath: /etc/faucet, readOnly: true}
      volumes:
        - name: pipeline
          configMap: {name: faucet-orders}
