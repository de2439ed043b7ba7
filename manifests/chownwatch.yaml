# Rendered from the Helm chart by 'make manifests'. Edit the chart instead.
---
apiVersion: v1
kind: Namespace
metadata:
  name: chownwatch
  labels:
    # The agent is not privileged, but no lower Pod Security level allows a hostPath volume.
    pod-security.kubernetes.io/enforce: privileged
---
# GKE admits a pod of a system priority class only where a quota names that class. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: chownwatch
  namespace: chownwatch
  labels:
    app.kubernetes.io/name: chownwatch
    app.kubernetes.io/instance: chownwatch
    app.kubernetes.io/version: "0.1.0"
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: chownwatch
  namespace: chownwatch
  labels:
    app.kubernetes.io/name: chownwatch
    app.kubernetes.io/instance: chownwatch
    app.kubernetes.io/version: "0.1.0"
---
# What `top`, `audit` and `why` read. It leaves out Secrets, and `why` says when it could not check one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: chownwatch-cli
  labels:
    app.kubernetes.io/name: chownwatch
    app.kubernetes.io/instance: chownwatch
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources:
      - configmaps
      - events
      - limitranges
      - namespaces
      - nodes
      - persistentvolumeclaims
      - persistentvolumes
      - pods
      - pods/log
      - replicationcontrollers
      - resourcequotas
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [get, list]
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, storageclasses, volumeattachments]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: chownwatch
  labels:
    app.kubernetes.io/name: chownwatch
    app.kubernetes.io/instance: chownwatch
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes, persistentvolumeclaims, persistentvolumes, replicationcontrollers]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: chownwatch
  labels:
    app.kubernetes.io/name: chownwatch
    app.kubernetes.io/instance: chownwatch
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: chownwatch}
subjects:
  - {kind: ServiceAccount, name: chownwatch, namespace: chownwatch}
---
# Asking the agents. A Role, so that it reaches no pod outside their namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: chownwatch-cli
  namespace: chownwatch
  labels:
    app.kubernetes.io/name: chownwatch
    app.kubernetes.io/instance: chownwatch
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [get]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: chownwatch
  namespace: chownwatch
  labels:
    app.kubernetes.io/name: chownwatch
    app.kubernetes.io/instance: chownwatch
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: chownwatch
      app.kubernetes.io/instance: chownwatch
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: chownwatch
        app.kubernetes.io/name: chownwatch
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: chownwatch
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: liqo.io/type
                operator: NotIn
                values:
                - virtual-node
              - key: node-role.kubernetes.io/virtual-node
                operator: DoesNotExist
              - key: node.kubernetes.io/instance-type
                operator: NotIn
                values:
                - eklet
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
              - key: virtualization
                operator: NotIn
                values:
                - virtualnode2
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      containers:
        - name: agent
          image: localhost/chownwatch:0.1.0
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --listen=9747
            - --kubelet-root=/var/lib/kubelet
            - --slow-threshold=10s
            - --census-interval=10m
            - --census-budget=500
            - --read-ahead=on
            - --log-level=info
            - --log-source=auto
            - --host-root=/host
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: MEMORY_LIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
          ports:
            - {name: http, containerPort: 9747}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              cpu: 500m
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Kubernetes gives an added capability only to root.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [DAC_READ_SEARCH]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # Without HostToContainer the agent would miss new volumes and keep old ones from detaching.
            - {name: pods, mountPath: "/var/lib/kubelet/pods", readOnly: true, mountPropagation: HostToContainer}
            - {name: run-log, mountPath: "/host/run/log", readOnly: true, mountPropagation: HostToContainer}
            - {name: var-log, mountPath: "/host/var/log", readOnly: true, mountPropagation: HostToContainer}
      volumes:
        - name: pods
          hostPath: {path: "/var/lib/kubelet/pods", type: Directory}
        - name: run-log
          hostPath: {path: "/run/log", type: Directory}
        - name: var-log
          hostPath: {path: "/var/log", type: Directory}
