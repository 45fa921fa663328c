# Over least.yaml: every part of the chart.
image: {tag: "1.10", pullSecrets: [registry]}
secrets:
  databaseUrl: {name: postgres-app, key: uri}
tls: {caSecretName: authority, clientSecretName: worker-tls}
database: {tlsSecretName: postgres-tls}
broker: {caSecretName: broker-ca, clientSecretName: broker-tls}
service: {annotations: {example.com/note: "1"}}
coordinator:
  replicas: 3
  env: [{name: PHASELINE_RETENTION, value: 30d}]
  podLabels: {team: data}
  podAnnotations: {example.com/note: "1"}
  topologySpreadConstraints: [{topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]
worker:
  autoscaling: {enabled: true}
pools:
  Night_Loads:
    slots: 2
    drainSeconds: 1209600
    scratch: {size: 200Gi, storageClassName: fast}
    autoscaling: {minReplicas: 0}
    nodeSelector: {disk: fast}
    tolerations: [{key: batch, operator: Exists}]
    volumes: [{name: wallet, secret: {secretName: wallet}}]
    volumeMounts: [{name: wallet, mountPath: /etc/wallet}]
  parked:
    replicas: 0
    autoscaling: {enabled: false}
networkPolicy:
  prometheus: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  workerEgress: [{to: [{ipBlock: {cidr: 192.0.2.0/24}}]}]
monitoring:
  podMonitor: {enabled: true, labels: {release: prometheus}}
  alerts: {enabled: true}
  dashboard: {enabled: true}
  prometheus: {url: "http://prometheus.example.com:9090/", triggerAuthentication: prometheus, authModes: bearer}
