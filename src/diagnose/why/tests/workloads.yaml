- name: a quota, with its arithmetic, and the layers that the pod has yet to meet
  stage: new
  workload: {spec: {volumeClaimTemplates: [{metadata: {name: data}}]}}
  spec: {nodeSelector: {disk: ssd}}
  container: {resources: {limits: {cpu: 2}}}
  world:
    quotas: {team: {spec: {hard: {requests.cpu: 3}}, status: {used: {requests.cpu: 1500m}}}}
    events: [[@5, FailedCreate, 'pods "db-0" is forbidden: exceeded quota: team, requested: requests.cpu=2', db]]
  expect: [quota-exceeded broken reported, node-selector-mismatch broken worked-out]
  says: ["allows 3 requests.cpu: 1500m used + 2 more is 500m over"]

- name: any other refusal is passed on
  stage: new
  workload: {}
  world: {events: [[@5, FailedCreate, 'pods "db-0" is forbidden: violates PodSecurity "restricted:latest"', db]]}
  expect: [admission-denied broken reported]
  says: [violates PodSecurity]

- name: a refusal that has since been overcome is dropped
  stage: new
  workload: {}
  world: {events: [[@5, FailedCreate, denied, db], [@9, SuccessfulCreate, created, db]]}
  expect: [pods-missing broken worked-out]

- {name: scaled to zero, stage: new, workload: {spec: {replicas: 0}}, says: ['"ready":true']}

- name: a pod of an old revision is to be deleted, and holds up those after it
  stage: sandboxed
  status: &absent {state: {waiting: {reason: ErrImageNeverPull}}}
  workload: {spec: {replicas: 3}, status: {updateRevision: db-new}}
  members: &old [{metadata: {labels: {controller-revision-hash: db-old}}}]
  expect: [image-not-present broken reported]
  says: [kubectl delete pod db-0 -n shop, "db-1, db-2 will not exist until db-0 is Ready"]

- name: unless a partition keeps it at that revision
  stage: sandboxed
  status: *absent
  workload: {spec: {updateStrategy: {rollingUpdate: {partition: 1}}}, status: {updateRevision: db-new}}
  members: *old
  expect: [image-not-present broken reported]
  hides: [kubectl delete]

- name: an eviction counts though the next pod is Ready
  stage: ready
  status: &well {ready: true, state: {running: {startedAt: @45}}}
  workload: {}
  members: [{}, {metadata: {name: lost, uid: lost}, status: &evicted {phase: Failed, reason: Evicted, message: "Pod ephemeral local storage usage exceeds the total limit of containers 2Mi."}}]
  expect: [pod-failed broken reported]
  says: [ephemeral-storage limit, 2Mi]

- name: but not one of long ago
  stage: ready
  status: *well
  workload: {}
  members: [{}, {metadata: {name: lost, uid: lost}, status: {<<: *evicted, conditions: []}}]

- name: a webhook whose Service is gone
  stage: new
  workload: {}
  world: {events: [[@5, FailedCreate, 'failed calling webhook "a.example": Post "https://hook.mesh.svc:443/": service "hook" not found', db]]}
  expect: [admission-denied broken reported]
  says: ["Service mesh/hook, which does not exist"]
