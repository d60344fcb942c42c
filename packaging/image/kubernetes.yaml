# Serves /export from one volume. No cluster has run this file; see docs/installing.md.
apiVersion: v1
kind: Service
metadata:
  name: pacenfs
spec:
  selector:
    app: pacenfs
  ports:
    - { name: nfs, port: 2049, protocol: TCP }
    - { name: portmap, port: 111, protocol: TCP }
    - { name: portmap-udp, port: 111, protocol: UDP }
    - { name: nfs-udp, port: 2049, protocol: UDP }
---
# A StatefulSet stops the old pod before it starts the new one, and gives it the same volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pacenfs
spec:
  serviceName: pacenfs
  replicas: 1
  selector:
    matchLabels:
      app: pacenfs
  template:
    metadata:
      labels:
        app: pacenfs
    spec:
      # Longer than stop_timeout, so that the server can flush.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      containers:
        - name: pacenfs
          # Import it on the nodes, or push it to your registry and name it so here.
          image: localhost/pacenfs:0.1.0
          # The nodes mount, not the pods, so allow the nodes' network.
          args: ["--allow", "192.168.1.0/24"]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID, NET_BIND_SERVICE, SETGID, SETUID]
          readinessProbe:
            tcpSocket:
              port: 2049
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
