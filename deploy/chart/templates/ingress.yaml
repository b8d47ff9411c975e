{{- if .Values.ingress.enabled }}
{{- $host := regexReplaceAll ":[0-9]+$" (urlParse .Values.publicUrl).host "" }}
{{- /* Uploads are gigabytes, and a request may wait for a run or a parser. */}}
{{- $annotations := dict
  "nginx.ingress.kubernetes.io/backend-protocol" (ternary "HTTP" "HTTPS" .Values.server.plainHttp)
  "nginx.ingress.kubernetes.io/proxy-body-size" "0"
  "nginx.ingress.kubernetes.io/proxy-request-buffering" "off"
  "nginx.ingress.kubernetes.io/proxy-read-timeout" "600"
}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "onnxlab.name" . }}
  labels: {{- include "onnxlab.serverLabels" . | nindent 4 }}
  annotations: {{ mergeOverwrite $annotations .Values.ingress.annotations | toJson }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      secretName: {{ required "Set ingress.tlsSecret: tokens and models must cross the network in TLS." .Values.ingress.tlsSecret | quote }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "onnxlab.name" . }}
                port: {number: {{ .Values.server.port }}}
{{- end }}
