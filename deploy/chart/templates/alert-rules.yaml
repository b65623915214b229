{{- if .Values.monitoring.alertRules }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "outbox.name" . }}
  labels:
    {{- include "outbox.labels" . | nindent 4 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec: {{- .Files.Get "alerts.yml" | nindent 2 }}
{{- end }}
