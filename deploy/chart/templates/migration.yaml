{{- if .Values.migration.enabled }}
{{- $name := printf "%s-migrate" (include "outbox.name" .) }}
# A hook runs before the release's own ConfigMap is made or changed, so it has a copy.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "outbox.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  outbox.toml: {{ quote .Values.config }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  labels: {{- include "outbox.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    # One that failed stays, for its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: {{ .Values.migration.activeDeadlineSeconds | int }}
  template:
    metadata:
      labels:
        {{- include "outbox.identity" . | nindent 8 }}
        app.kubernetes.io/component: migration
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "outbox.pod" (dict "Values" .Values "configMap" $name "secret" (.Values.migration.secret | default .Values.secret)) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: migrate
          args: {{ prepend .Values.migration.args "migrate" | toJson }}
          {{- include "outbox.container" . | nindent 10 }}
{{- end }}
