{{- if .Values.serviceMonitor.enabled }}
{{- $secret := quote .Values.serviceMonitor.secret }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "onnxlab.name" . }}
  labels: {{ include "onnxlab.serverLabels" . | fromYaml | merge (deepCopy .Values.serviceMonitor.labels) | toJson }}
spec:
  selector:
    matchLabels: {{- include "onnxlab.serverLabels" . | nindent 6 }}
  endpoints:
    - port: workers
      path: /metrics
      scheme: https
      interval: {{ quote .Values.serviceMonitor.interval }}
      authorization:
        credentials: {name: {{ $secret }}, key: token}
      tlsConfig:
        serverName: {{ include "onnxlab.name" . }}
        ca:
          secret: {name: {{ $secret }}, key: ca.pem}
{{- end }}
