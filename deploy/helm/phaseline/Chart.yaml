apiVersion: v2
name: phaseline
description: A distributed SQL job runner, on your own PostgreSQL, RabbitMQ and bucket
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
