image: localhost:5000/dblock:v1
imagePullPolicy: Always
imagePullSecrets: [{name: pull}]
replicas: 3
resources: {limits: {memory: 2Gi}}
database: {secretName: locks-app, secretKey: fqdn-uri, optional: false, host: pg, port: 6432, name: locks}
clusterName: "east: 1"
namespaces: [shop, blog]
globalNamespaces: ["*"]
maxClaimsPerNamespace: 1000000
logVerbosity: 2
extraArgs: [--leader-elect=true]
monitoring: {prometheusOperator: true, labels: {release: prometheus}}
podAnnotations: {team: storage}
priorityClassName: urgent
nodeSelector: {pool: system}
tolerations: [{key: dedicated, operator: Exists}]
affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}
podLabels: {tier: system}
serviceAccount: {name: locks, annotations: {role: locks}}
podSecurityContext: {fsGroup: 7}
securityContext: {runAsUser: 7}
topologySpreadConstraints: [{topologyKey: zone, maxSkew: 2, whenUnsatisfiable: ScheduleAnyway}]
extraEnv: [{name: GOGC, value: "100"}, {name: GOMEMLIMIT, value: 1800MiB}, {name: TZ, value: UTC}]
extraVolumes: [{name: ca, configMap: {name: ca}}]
extraVolumeMounts: [{name: ca, mountPath: /ca}]
extraContainers: [{name: proxy, image: "proxy:1"}]
