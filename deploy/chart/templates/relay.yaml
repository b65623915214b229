apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "outbox.name" . }}
  labels: {{- include "outbox.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # No relay stops until its successor has been ready for a while, so a bad rollout stops itself.
  minReadySeconds: 10
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: {{- include "outbox.relays" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "outbox.relays" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        # outbox.toml is read only at the start.
        checksum/config: {{ sha256sum .Values.config | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "outbox.pod" (dict "Values" .Values "configMap" (include "outbox.name" .) "secret" .Values.secret) | nindent 6 }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "outbox.relays" . | nindent 14 }}
      containers:
        - name: relay
          args: [relay, --listen, ":9470"]
          {{- include "outbox.container" . | nindent 10 }}
          ports:
            - { name: http, containerPort: 9470 }
          # It answers only once it has checked the database, which may take over a minute to fail.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
