image:
  # Required: no image is published. Build the Dockerfile, and push it to your own registry.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret of yours. Each of its keys is a file in /etc/outbox/secrets, which the relay reads again
# when it changes.
secret: ""

# The text of outbox.toml. It goes in a ConfigMap, so name files for anything secret.
config: |
  database_file = "/etc/outbox/secrets/database-url"
  broker_file = "/etc/outbox/secrets/broker-url"
  log_format = "json"

# With one lane, one relay works and the others stand by.
replicas: 2

# Longer than the relay's shutdown_timeout, so that it can settle what it has sent.
terminationGracePeriodSeconds: 30

# Runs `outbox migrate` before each install and upgrade. If it fails, no relay is replaced.
migration:
  enabled: true
  # A Secret with the same keys, for a role that owns the tables. The default is `secret`.
  secret: ""
  # More arguments, such as [--for, both].
  args: []
  activeDeadlineSeconds: 600

disruptionBudget:
  enabled: true

# Both need the Prometheus Operator.
monitoring:
  podMonitor: false
  # The rules cover every outbox that Prometheus scrapes, so turn them on in one release only.
  alertRules: false
  # What your Prometheus selects these by.
  labels: {}

resources:
  requests: { cpu: 100m, memory: 128Mi }
  limits: { memory: 512Mi }

# The rest goes to the pods of the relays and of the migration.

# An account of yours, such as one that is bound to a cloud identity.
serviceAccountName: ""
automountServiceAccountToken: false
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65534
  runAsGroup: 65534
  # Makes the secret's files readable.
  fsGroup: 65534
  seccompProfile: { type: RuntimeDefault }
podLabels: {}
podAnnotations: {}
env: []
volumes: []
volumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
