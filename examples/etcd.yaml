# etcd of three members, with mutual TLS between them and for clients. Clients mount Secret etcd-client-tls.
# gridtls restarts it only while every member is ready, so it keeps its quorum through renewals and CA rotations.
apiVersion: v1
kind: Namespace
metadata: {name: kv}
---
apiVersion: gridtls.dev/v1alpha1
kind: TelemetryTLS
metadata: {name: etcd, namespace: kv}
spec:
  certificates:
    # Each member is a client of the others too.
    - name: member
      service: {name: etcd, port: 2379, headless: true}
      usages: [Server, Client]
    - name: client
---
apiVersion: v1
kind: Service
metadata: {name: etcd, namespace: kv}
spec:
  clusterIP: None
  # The members must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: {app: etcd}
  ports: [{name: client, port: 2379}, {name: peer, port: 2380}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd, namespace: kv}
spec:
  serviceName: etcd
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: etcd}
  template:
    metadata:
      labels: {app: etcd}
    spec:
      containers:
        - name: app
          image: registry.k8s.io/etcd:3.6.4-0
          command: [etcd]
          args:
            - --name=$(POD)
            - --data-dir=/data/etcd
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls=https://$(POD).etcd.kv.svc:2379
            - --initial-advertise-peer-urls=https://$(POD).etcd.kv.svc:2380
            - --initial-cluster=etcd-0=https://etcd-0.etcd.kv.svc:2380,etcd-1=https://etcd-1.etcd.kv.svc:2380,etcd-2=https://etcd-2.etcd.kv.svc:2380
            - --cert-file=/tls/tls.crt
            - --key-file=/tls/tls.key
            - --trusted-ca-file=/tls/ca.crt
            - --client-cert-auth
            - --peer-cert-file=/tls/tls.crt
            - --peer-key-file=/tls/tls.key
            - --peer-trusted-ca-file=/tls/ca.crt
            - --peer-client-cert-auth
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          # It passes once the member has joined the others. Without it, a rollout would not wait for that.
          readinessProbe:
            httpGet: {path: /health, port: 2381}
          volumeMounts:
            - {name: tls, mountPath: /tls}
            - {name: data, mountPath: /data}
      volumes:
        - {name: tls, secret: {secretName: etcd-member-tls}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: etcd, namespace: kv}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: etcd}
