# At least one object of every built-in kind that a new server has none of, with as many zeros,
# empty structs and special types as it accepts. A `status` is written to the subresource.
# Nothing here makes the server contact anything: the webhooks match no resource.
- apiVersion: v1
  kind: Pod
  metadata:
    labels: {empty: "", app: web}
    annotations: {text: "<é> \"\\\n\u2028"}
    finalizers: [example.com/hold]
    ownerReferences:
      - {apiVersion: v1, kind: Node, name: a, uid: first, controller: false}
      - {apiVersion: v1, kind: Node, name: b, uid: boss, controller: true, blockOwnerDeletion: false}
  spec:
    hostNetwork: false
    automountServiceAccountToken: false
    enableServiceLinks: false
    terminationGracePeriodSeconds: 0
    securityContext: {runAsUser: 0, runAsNonRoot: false, supplementalGroups: [0, 7]}
    tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: -5}]
    affinity: {podAffinity: {}, nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{}]}}}
    volumes:
      - {name: a, emptyDir: {}}
      - {name: b, configMap: {name: c, optional: false, defaultMode: 0}}
      - {name: c, projected: {}}
      - {name: d, downwardAPI: {items: [{path: p, resourceFieldRef: {containerName: a, resource: limits.cpu}}]}}
      - {name: e, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}
    containers:
      - name: a
        image: a
        args: ["", "x"]
        env: [{name: A, value: ""}, {name: B, valueFrom: {secretKeyRef: {name: s, key: k}}}]
        resources: {limits: {cpu: "0.5", memory: 1e9}, requests: {cpu: "0"}}
        livenessProbe: {httpGet: {port: http}}
        readinessProbe: {tcpSocket: {port: 80}, initialDelaySeconds: 0}
        startupProbe: {grpc: {port: 1}}
        lifecycle: {preStop: {sleep: {seconds: 0}}}
      - {name: b, image: b}
  status:
    startTime: "1970-01-01T00:00:00Z"
    conditions: [{type: Ready, status: "False", lastTransitionTime: "1969-12-31T23:59:59Z"}]
    containerStatuses:
      - {name: a, image: a, imageID: "", ready: false, started: false, restartCount: 0, state: {terminated: {exitCode: 0}}}
- {apiVersion: v1, kind: ConfigMap, immutable: false, data: {a: ""}, binaryData: {b: "/wAB", c: ""}}
- {apiVersion: v1, kind: Secret, data: {a: "aHVudGVyMg==", b: ""}}
- {apiVersion: v1, kind: ServiceAccount, automountServiceAccountToken: false, imagePullSecrets: [{}]}
- {apiVersion: v1, kind: Service, spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 80, targetPort: web}]}}
- {apiVersion: v1, kind: Endpoints, subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{port: 1}]}]}
- {apiVersion: v1, kind: Event, involvedObject: {namespace: default}, count: 0, firstTimestamp: "2024-02-29T12:00:00Z"}
- {apiVersion: v1, kind: LimitRange, spec: {limits: [{type: PersistentVolumeClaim, min: {storage: "0"}}]}}
- {apiVersion: v1, kind: ResourceQuota, spec: {hard: {count/things.example.com: "0"}}}
- apiVersion: v1
  kind: Node
  spec: {unschedulable: false, taints: [{key: a, effect: NoSchedule}]}
  status: {images: [{sizeBytes: 9007199254740993}], capacity: {pods: "0"}}
- {apiVersion: v1, kind: PersistentVolume, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: a.example.com, volumeHandle: h}}}
- {apiVersion: v1, kind: PersistentVolumeClaim, spec: {storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
- apiVersion: v1
  kind: PodTemplate
  template: &template {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}
- {apiVersion: v1, kind: ReplicationController, spec: {replicas: 0, template: *template}}
- apiVersion: apps/v1
  kind: Deployment
  spec:
    replicas: 0
    paused: false
    revisionHistoryLimit: 0
    strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}}
    selector: &selector {matchLabels: {a: b}}
    template: *template
- {apiVersion: apps/v1, kind: ReplicaSet, spec: {selector: *selector, template: *template}}
- {apiVersion: apps/v1, kind: DaemonSet, spec: {selector: *selector, template: *template}}
- apiVersion: apps/v1
  kind: StatefulSet
  spec:
    selector: *selector
    template: *template
    ordinals: {start: 0}
    volumeClaimTemplates: [{metadata: {name: a}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
- {apiVersion: apps/v1, kind: ControllerRevision, revision: 0, data: {a: [null, 1.5, -1, "", {}], b: null}}
- apiVersion: batch/v1
  kind: Job
  spec: &job
    backoffLimit: 0
    suspend: false
    podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: NotIn, values: [-1, 0, 3]}}]}
    template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}
- {apiVersion: batch/v1, kind: CronJob, spec: {schedule: "0 0 * * *", failedJobsHistoryLimit: 0, jobTemplate: {spec: *job}}}
- {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, behavior: {scaleUp: {stabilizationWindowSeconds: 0}}}}
- {apiVersion: policy/v1, kind: PodDisruptionBudget, spec: {maxUnavailable: 0, selector: {}}, status: {disruptedPods: {a: "2024-01-01T00:00:00Z"}}}
- {apiVersion: coordination.k8s.io/v1, kind: Lease, spec: {holderIdentity: "", leaseTransitions: 0, acquireTime: "2024-01-01T00:00:00.000000Z", renewTime: "2024-01-01T00:00:00.012345Z"}}
- {apiVersion: events.k8s.io/v1, kind: Event, metadata: {name: other}, eventTime: "2024-01-01T00:00:00.000001Z", reportingController: example.com/a, reportingInstance: a, action: A, reason: A, type: Normal, regarding: {namespace: default}}
- {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: [{addresses: [192.0.2.1], conditions: {ready: false}}]}
- {apiVersion: networking.k8s.io/v1, kind: Ingress, spec: {rules: [{host: a.example.com}, {http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}]}}]}}
- {apiVersion: networking.k8s.io/v1, kind: IngressClass, spec: {controller: example.com/a}}
- {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {}, ingress: [{}, {from: [{podSelector: {}}], ports: [{port: 80}]}]}}
- {apiVersion: node.k8s.io/v1, kind: RuntimeClass, handler: a, overhead: {}}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: Role}
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, value: -2147483648}
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/a, allowVolumeExpansion: false}
- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, spec: {attachRequired: false, tokenRequests: [{audience: ""}]}}
- {apiVersion: storage.k8s.io/v1, kind: CSINode, spec: {drivers: [{name: a.example.com, nodeID: a, allocatable: {count: 0}}]}}
- {apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, storageClassName: a, capacity: "0"}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, spec: {attacher: a.example.com, nodeName: a, source: {persistentVolumeName: a}}}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, driverName: a.example.com, parameters: {a: b}}
- {apiVersion: resource.k8s.io/v1, kind: DeviceClass, spec: {config: [{opaque: {driver: a.example.com, parameters: {a: 0}}}]}}
- {apiVersion: resource.k8s.io/v1, kind: ResourceClaim, spec: {devices: {requests: [{name: a, exactly: {deviceClassName: a}}]}}}
- {apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, spec: {spec: {}}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  spec:
    driver: a.example.com
    nodeName: a
    pool: {name: a, generation: 0, resourceSliceCount: 1}
    devices: [{name: a, attributes: {a: {int: 0}, b: {bool: false}, c: {string: ""}}, capacity: {d: {value: "0"}}}]
- apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  spec:
    signerName: example.com/a
    usages: [client auth]
    request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHTE1EOENBUUF3RERFS01BZ0dBMVVFQXd3QllUQXFNQVVHQXl0bGNBTWhBS0h4RkZickp3M3N1K0RqZGlrTQpqS2pmN05HL204amlVb2Qzb0F3dTRQb0RvQUF3QlFZREsyVndBMEVBUUxKOG5zb1J4aUt5YjYrNXdlUCtmYTcrCktBTFBsV1pzd3JPdC9UR3FTZmpNVnkyWkdoMHp3NEs2STZWZEl0K0JibnpqTkpHZCtjbEk4Q2p4aHoxcUNRPT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingWebhookConfiguration
  webhooks:
    - &webhook
      name: a.example.com
      sideEffects: "None"
      admissionReviewVersions: [v1]
      clientConfig: {service: {namespace: default, name: absent}}
      rules: [&rule {operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: [things]}]
- {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, webhooks: [*webhook]}
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, spec: {matchConstraints: {resourceRules: [*rule]}, variables: [{name: a, expression: "1"}], validations: [{expression: "true"}]}}
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, spec: {policyName: sample, validationActions: [Audit]}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: samples.example.com}
  spec:
    group: example.com
    scope: Cluster
    names: {kind: Sample, plural: samples}
    versions:
      - name: v1
        served: false
        storage: true
        subresources: {status: {}}
        schema:
          openAPIV3Schema:
            type: object
            properties:
              a: {type: number, minimum: 0, maximum: 9223372036854775807, multipleOf: 0.1}
              b: {type: string, nullable: true, enum: ["", a, null], maxLength: 0, default: ""}
              c: {type: array, items: {type: number, minimum: -3, maximum: 1.0e+30}}
              d: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
              e: {type: object, additionalProperties: false, default: {}}
              f: {type: object, x-kubernetes-preserve-unknown-fields: true, x-kubernetes-validations: [{rule: "true"}]}
