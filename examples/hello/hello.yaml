apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  replicas: 2
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
    spec:
      containers:
      - name: hello
        image: localhost/hello:1
        env:
        - {name: GREETING, value: Hello}
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          httpGet: {port: http}
          periodSeconds: 1
        resources:
          limits: {cpu: 250m, memory: 32Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  # Chosen here only so that the URL is always the same.
  clusterIP: 10.43.0.80
  selector: {app: hello}
  ports:
  - {port: 80, targetPort: http}
