apiVersion: v1
kind: ServiceAccount
{{ include "phaseline.metadata" (dict "root" .) }}
automountServiceAccountToken: false
