# Required: image.repository, secrets.name, and tls.secretName or tls.allowPlaintext.
# The chart makes no Secret, and takes no secret as a value.

image:
  # No image is published: build deploy/Dockerfile and push it to a registry of yours.
  repository: ""
  # The default is the chart's appVersion. A digest replaces the tag. Nodes keep what they have pulled, so give each
  # build a new one.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

secrets:
  # The Secret that holds the six keys below. Give one a `name` of its own to take it from another Secret.
  name: ""
  # Coordinators alone get these.
  databaseUrl: {key: database-url}
  secretKey: {key: secret-key}
  adminToken: {key: admin-token}
  # Workers get these too.
  amqpUrl: {key: amqp-url}
  dataUrl: {key: data-url}
  workerToken: {key: worker-token}

tls:
  # The coordinators' Secret, with tls.crt and tls.key. The certificate must name SERVICE.NAMESPACE.svc.
  # SERVICE is RELEASE-phaseline, or the release's name if that holds "phaseline".
  secretName: ""
  # The Secret whose ca.crt issued it, if that is not in the same one.
  caSecretName: ""
  # The workers' tls.crt and tls.key, from the same authority. With it, gRPC asks every caller for a certificate.
  clientSecretName: ""
  # In place of TLS, where a mesh or the network protects tokens and database passwords.
  allowPlaintext: false

database:
  # A Secret to mount in coordinators at /etc/phaseline/database, for the URL's sslrootcert, sslcert and sslkey.
  tlsSecretName: ""

broker:
  # For amqps: a Secret with a private authority's ca.crt, and one with a client's tls.crt and tls.key.
  caSecretName: ""
  clientSecretName: ""
  # The prefix of the queues. The default is made of the namespace and the release, so releases can share a broker.
  queuePrefix: ""

# Listen on [::] in place of 0.0.0.0.
ipv6: false

# For the pods of both roles, over runAsNonRoot and the runtime's seccomp profile. They read their TLS files as fsGroup.
# Set it to null where the platform assigns these ids, as OpenShift does.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

service:
  # NodePort and LoadBalancer need an ipBlock in networkPolicy.clients.
  type: ClusterIP
  annotations: {}

coordinator:
  replicas: 2
  # How long it goes on serving after it is told to stop, while the Service turns away.
  shutdownDelaySeconds: 5
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  # Further variables, such as PHASELINE_RETENTION or OTEL_EXPORTER_OTLP_ENDPOINT, as a container takes them.
  env: []
  volumes: []
  volumeMounts: []
  # An account of yours, such as one with a cloud role. The default is the chart's, which has no rights.
  serviceAccountName: ""
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # These replace the default, which prefers different nodes and zones.
  topologySpreadConstraints: []

# A Deployment for each pool, by the name that jobs give as `pool`. Each takes any key of `worker`.
# Maps are merged, and so is `env`, by name. Any other list replaces that of `worker`.
# A request above the limit of `worker` raises that limit, and a limit below its request lowers that request.
pools:
  default: {}

# What every pool starts from.
worker:
  # Not used with autoscaling. Turning that on takes a running pool to one worker, until the autoscaler acts.
  replicas: 2
  slots: 8
  # How long running steps may take to finish when a worker is told to stop. An idle worker stops at once.
  drainSeconds: 3600
  # The built-in engine takes up to half of the memory limit. The rest must hold 64 MiB, and up to 250 MiB for each
  # slot that moves bulk data. With no request for memory, Kubernetes requests the limit.
  resources:
    requests: {cpu: "1"}
    limits: {memory: 5Gi}
  # Where sorts and joins spill: the node's disk, or with a storage class a volume that goes with the pod.
  scratch:
    size: 10Gi
    storageClassName: ""
  # Needs KEDA, monitoring.podMonitor and monitoring.prometheus.url.
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 10
    # How long demand must stay low before workers are removed.
    scaleInDelaySeconds: 300
  # As for the coordinator.
  env: []
  volumes: []
  volumeMounts: []
  serviceAccountName: ""
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []

networkPolicy:
  enabled: true
  # Who may call coordinators, besides workers, as NetworkPolicy peers. The default is the pods of this namespace.
  clients:
    - podSelector: {}
  # Who may scrape both roles.
  prometheus: []
  # NetworkPolicy egress rules. With none, a role may reach anything; with any, only those, DNS and the coordinators.
  coordinatorEgress: []
  workerEgress: []

monitoring:
  # These two need the Prometheus operator. `labels` are those by which your Prometheus selects them.
  podMonitor:
    enabled: false
    labels: {}
  alerts:
    enabled: false
    labels: {}
    # Names of alerts to leave out.
    without: []
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
  # Where KEDA asks for the backlog.
  prometheus:
    url: ""
    # If it needs a login: a TriggerAuthentication of yours, and its kind, such as bearer or basic.
    triggerAuthentication: ""
    authModes: ""
