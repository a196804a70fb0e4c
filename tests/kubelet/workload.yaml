apiVersion: v1
kind: Pod
metadata:
  name: workload
spec:
  nodeSelector: {kubernetes.io/hostname: joiner}
  containers:
    - name: workload
      image: localhost/busybox:test
      imagePullPolicy: Never
