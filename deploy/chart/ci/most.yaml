image:
  repository: registry.example.com:5000/outbox
  tag: "1"
  pullSecrets: [{ name: registry }]
secret: shop-outbox
config: |
  database_file = "/etc/outbox/secrets/database-url"
  broker = "kafka://kafka-1:9093"
  destination = "shop.{aggregate_type}"

  [route]
  "order.paid" = "payments"
migration:
  secret: shop-outbox-owner
  args: [--for, both]
  activeDeadlineSeconds: 3600000
monitoring:
  podMonitor: true
  alertRules: true
  labels: { release: prometheus }
serviceAccountName: shop
podLabels: { team: shop }
podAnnotations: { example.com/owner: shop }
env: [{ name: HOME, value: /tmp }]
volumes: [{ name: tls, secret: { secretName: shop-tls } }]
volumeMounts: [{ name: tls, mountPath: /etc/outbox/tls }]
nodeSelector: { kubernetes.io/os: linux }
tolerations: [{ key: dedicated, operator: Exists }]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 1
        preference: { matchExpressions: [{ key: zone, operator: In, values: [a] }] }
