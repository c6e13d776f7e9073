# Runs the webapp example in a cluster. Install its CRD first, and set the image.
apiVersion: v1
kind: ServiceAccount
metadata: { name: webapp, namespace: default }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: webapp }
rules:
  - { apiGroups: [example.com], resources: [webapps], verbs: [get, list, watch, patch] }
  - { apiGroups: [example.com], resources: [webapps/status], verbs: [patch] }
  # Some clusters require this of whoever sets `blockOwnerDeletion`.
  - { apiGroups: [example.com], resources: [webapps/finalizers], verbs: [update] }
  - { apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: [""], resources: [secrets], verbs: [get, list, watch] }
  - { apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: webapp }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: webapp }
subjects: [{ kind: ServiceAccount, name: webapp, namespace: default }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: webapp-leader, namespace: default }
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: webapp-leader, namespace: default }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: webapp-leader }
subjects: [{ kind: ServiceAccount, name: webapp, namespace: default }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: webapp-operator, namespace: default }
spec:
  replicas: 2
  selector:
    matchLabels: { app: webapp-operator }
  template:
    metadata:
      labels: { app: webapp-operator }
    spec:
      serviceAccountName: webapp
      # Above the manager's grace period.
      terminationGracePeriodSeconds: 40
      containers:
        - name: operator
          image: example.com/webapp-operator:0.1.0
          args: [--leader-elect, "--probe-addr=0.0.0.0:8081", "--metrics-addr=0.0.0.0:8080"]
          ports: [{ name: metrics, containerPort: 8080 }]
          livenessProbe:
            httpGet: { path: /healthz, port: 8081 }
          readinessProbe:
            httpGet: { path: /readyz, port: 8081 }
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
