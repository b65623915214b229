{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "outbox.name" . }}
  labels:
    {{- include "outbox.labels" . | nindent 4 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "outbox.relays" . | nindent 6 }}
  podMetricsEndpoints:
    - { port: http, path: /metrics, interval: 15s }
{{- end }}
