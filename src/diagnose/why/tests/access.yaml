- name: fsGroup is never applied to a hostPath
  <<: &crashing
    stage: sandboxed
    status: {restartCount: 4, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 1, startedAt: @560, finishedAt: @562}}}
    container: {volumeMounts: [{name: data, mountPath: /data}, {name: deep, mountPath: /data/deep}]}
    log: "open /data/state.db: permission denied"
    world: &disk
      claims: &bound {data: {spec: {volumeName: pv}, status: {phase: Bound}}}
      volumes: {pv: {spec: {csi: {driver: disk.example.com, fsType: ext4}}}}
    expect: [container-crashing broken reported]
  spec: {securityContext: &group {fsGroup: 70}, volumes: [{name: data, hostPath: {path: /srv/app}}]}
  says: [never applied to a hostPath, chgrp 70 /srv/app]

- name: nor to a shared volume under the default policy of its driver
  <<: *crashing
  spec: &grouped {securityContext: *group, volumes: &claimed [{name: data, persistentVolumeClaim: {claimName: data}}, {name: deep, emptyDir: {}}]}
  world: {claims: *bound, volumes: {pv: {spec: {accessModes: [ReadWriteMany], csi: {driver: nfs.example.com, fsType: nfs}}}}}
  says: [not ReadWriteOnce, storage server]

- name: nor to an NFS volume, so setting it is not advised
  <<: *crashing
  spec: {volumes: *claimed}
  world: {claims: *bound, volumes: {pv: {spec: {nfs: {server: s, path: /}}}}}
  says: [never applied to a PersistentVolume of type nfs]
  hides: [Set fsGroup]

- name: where it would be applied it is advised
  <<: *crashing
  spec: {volumes: *claimed, securityContext: {runAsUser: 999}}
  says: ["Set fsGroup: 999"]

- name: where that cannot be seen nothing is claimed
  <<: *crashing
  spec: *grouped
  world: {confined: true, claims: *bound}
  says: [is not known]

- name: OnRootMismatch has left a file alone
  <<: *crashing
  spec: {volumes: *claimed, securityContext: {fsGroup: 70, fsGroupChangePolicy: OnRootMismatch}}
  says: [checks only the root, /data/state.db, Always for one start]

- name: the chown widens a mode that the program refuses
  <<: *crashing
  spec: *grouped
  log: "FATAL:  data directory \"/data/pg\" has invalid permissions\nDETAIL:  Permissions should be u=rwx (0700) or u=rwx,g=rx (0750)."
  says: [chown for fsGroup 70 has widened the mode of /data/pg, chmod g-rwxs /data/pg]

- name: and a Secret's, which cannot be changed in place
  <<: *crashing
  spec: {securityContext: *group, volumes: [{name: data, secret: {secretName: key, defaultMode: 256}}]}
  world: {secrets: {key: {id: secret-key}}}
  log: "Permissions 0440 for '/data/id' are too open."
  says: [readable by that group, Copy the file]

- name: a root that the program wants to own
  <<: *crashing
  spec: *grouped
  log: 'initdb: could not change permissions of directory "/data": Operation not permitted'
  says: [never changes an owner, subdirectory]

- name: a script from a ConfigMap
  <<: *crashing
  spec: {volumes: [{name: data, configMap: {name: scripts}}]}
  world: {configmaps: {scripts: {run.sh: "true"}}}
  log: "sh: /data/run.sh: Permission denied"
  says: ["defaultMode: 0755"]
  hides: [fsGroup]

- name: the deepest mount is the one that is meant
  <<: *crashing
  spec: *grouped
  log: "write /data/deep/x: no space left on device"
  says: ['volume "deep" at /data/deep is full']

- name: a complaint about another path is not the volume's
  <<: *crashing
  spec: *grouped
  log: "using /data\nopen /database/x: permission denied"
  hides: ['volume "data"']

- name: a subPath that names no key
  <<: *crashing
  container: {volumeMounts: [{name: data, mountPath: /etc/app.conf, subPath: ap.conf}]}
  spec: {volumes: [{name: data, configMap: {name: etc}}]}
  world: {configmaps: {etc: {app.conf: x}}}
  expect: [configmap-not-found broken worked-out, container-crashing broken reported]
  says: [has no key ap.conf, Change the subPath to app.conf]
