{{/* Short enough for the migration's suffix within a label's 63 characters. */}}
{{- define "outbox.name" -}}
{{- $name := ternary .Release.Name (printf "%s-outbox" .Release.Name) (contains "outbox" .Release.Name) -}}
{{- $name | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{- define "outbox.identity" -}}
app.kubernetes.io/name: outbox
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "outbox.labels" -}}
{{ include "outbox.identity" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Leaves out the migration's pod. */}}
{{- define "outbox.relays" -}}
{{ include "outbox.identity" . }}
app.kubernetes.io/component: relay
{{- end }}

{{/* What the relay's container and the migration's have in common. */}}
{{- define "outbox.container" -}}
{{- $repository := required "set image.repository to where you have pushed the image" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - { name: OUTBOX_CONFIG, value: /etc/outbox/config/outbox.toml }
  - name: OUTBOX_NAME
    valueFrom: { fieldRef: { fieldPath: metadata.name } }
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
# So that `kubectl describe` shows why it would not start.
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - { name: config, mountPath: /etc/outbox/config, readOnly: true }
  # A whole directory: Kubernetes never updates a file that is mounted with subPath.
  - { name: secrets, mountPath: /etc/outbox/secrets, readOnly: true }
  - { name: tmp, mountPath: /tmp }
  {{- with .Values.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* What their pods have in common. It takes the values, and the names of a ConfigMap and a Secret. */}}
{{- define "outbox.pod" -}}
{{- if and (not .secret) (contains "/etc/outbox/secrets/" .Values.config) -}}
{{- fail "config names files in /etc/outbox/secrets; set secret to the name of the Secret that has them" -}}
{{- end -}}
automountServiceAccountToken: {{ .Values.automountServiceAccountToken }}
# A service named `outbox-database` would otherwise add OUTBOX_* variables.
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with .Values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.affinity }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
volumes:
  - name: config
    configMap: { name: {{ quote .configMap }} }
  - name: secrets
    {{- if .secret }}
    secret: { secretName: {{ quote .secret }}, defaultMode: 288 } # 0440
    {{- else }}
    emptyDir: {}
    {{- end }}
  - name: tmp
    emptyDir: { sizeLimit: 64Mi }
  {{- with .Values.volumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
