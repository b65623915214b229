{{- if .Values.disruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "outbox.name" . }}
  labels: {{- include "outbox.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # No relay is ready while the broker is down, which must not keep a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "outbox.relays" . | nindent 6 }}
{{- end }}
