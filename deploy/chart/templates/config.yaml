apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "outbox.name" . }}
  labels: {{- include "outbox.labels" . | nindent 4 }}
data:
  outbox.toml: {{ quote .Values.config }}
