image: { repository: registry.example.com/outbox }
config: |
  database = "postgres://relay@db/shop"
  broker = "nats://nats"
replicas: 1
migration: { enabled: false }
disruptionBudget: { enabled: false }
