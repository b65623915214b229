apiVersion: v2
name: outbox
description: Relays that deliver an outbox's events to a broker
type: application
version: 0.1.0
appVersion: 0.1.0
# For the disruption budget's unhealthyPodEvictionPolicy.
kubeVersion: ">=1.27.0-0"
