# Ready once the test creates a file. It has no toleration: admission must add it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: daemon
  annotations:
    taintwarden.io/required: "true"
spec:
  selector:
    matchLabels: {app: daemon}
  template:
    metadata:
      labels: {app: daemon}
    spec:
      nodeSelector: {kubernetes.io/hostname: joiner}
      containers:
        - name: daemon
          image: localhost/busybox:test
          imagePullPolicy: Never
          readinessProbe:
            exec: {command: [/busybox, test, -f, /signal/ready]}
            periodSeconds: 1
            timeoutSeconds: 10
          volumeMounts:
            - {name: signal, mountPath: /signal}
      volumes:
        - {name: signal, hostPath: {path: SIGNAL_FOLDER}}
