# One daemon on each node. It needs the secret `tracerd-tls`, with ca.crt, tls.crt and tls.key; the
# certificate is for the name tracerd.tracerd.svc.
apiVersion: v1
kind: Namespace
metadata:
  name: tracerd
  labels:
    pod-security.kubernetes.io/enforce: privileged  # for hostPID and hostPath
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tracerd
  namespace: tracerd
data:
  tracerd.toml: |
    # Jobs often run as root, which the control socket would take for an operator. So only the agents'
    # socket is on the node.
    agent-dir = "/run/tracerd-agents"
    flight-recorder = true
    keep-for = "14d"
    keep-size = "20GiB"
    listen = "[::]:7461"
    metrics = "[::]:7462"
    tls-dir = "/etc/tracerd/tls"
    tls-operators = ["operator"]
---
# Headless, so that the name resolves to every daemon: tracectl ps --service tracerd.tracerd.svc
apiVersion: v1
kind: Service
metadata:
  name: tracerd
  namespace: tracerd
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # one that is down is then named as missing
  selector:
    app.kubernetes.io/name: tracerd
  ports:
    - name: grpc
      port: 7461
    - name: metrics
      port: 7462
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tracerd
  namespace: tracerd
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tracerd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tracerd
    spec:
      hostPID: true  # for parents, cgroups, thread states and exit statuses
      automountServiceAccountToken: false
      tolerations:
        - operator: Exists  # GPU nodes have taints of many names
      priorityClassName: system-node-critical
      # runtimeClassName: nvidia  # where NVIDIA's runtime is not the default
      initContainers:
        # The .deb and earlier versions of this file keep traces in the node's /var/lib/tracerd. They
        # are copied only once, so that a deleted one stays deleted. A failure holds nothing up.
        - name: adopt-traces
          image: tracerd
          imagePullPolicy: IfNotPresent
          workingDir: /earlier
          command:
            - sh
            - -c
            - |
              [ -e /var/lib/tracerd/adopted ] && exit
              umask 077
              find . -type f -regextype posix-extended -regex '\./(users/[0-9]+/)?[0-9a-f]+\.(trd|info)' \
                -exec cp --parents -t /var/lib/tracerd {} + &&
                touch /var/lib/tracerd/adopted ||
                echo "Some earlier traces were not copied. Fix the error above, and delete this pod."
          securityContext:
            runAsUser: 0
            capabilities:
              drop: [ALL]
              add: [DAC_OVERRIDE]  # the .deb's directory is for its own user only
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: earlier-traces
              mountPath: /earlier
              readOnly: true
            - name: traces
              mountPath: /var/lib/tracerd
      containers:
        - name: tracerd
          image: tracerd
          imagePullPolicy: IfNotPresent
          args: [--config, /etc/tracerd/config/tracerd.toml]
          env:
            # For NVML's counters. It takes no GPU from the jobs.
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: utility
            - name: TRACERD_HOST_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: grpc
              containerPort: 7461
            - name: metrics
              containerPort: 7462
          securityContext:
            runAsUser: 0  # the node's directories are root's
            capabilities:
              drop: [ALL]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
            limits:
              memory: 8Gi
          livenessProbe:
            httpGet:
              path: /metrics
              port: metrics
            periodSeconds: 30
            timeoutSeconds: 10
          volumeMounts:
            - name: agents
              mountPath: /run/tracerd-agents
            - name: control
              mountPath: /run/tracerd
            - name: traces
              mountPath: /var/lib/tracerd
            - name: config
              mountPath: /etc/tracerd/config
              readOnly: true
            - name: tls
              mountPath: /etc/tracerd/tls
              readOnly: true
      volumes:
        - name: agents
          hostPath:
            path: /run/tracerd-agents
            type: DirectoryOrCreate
        - name: control
          emptyDir: {}
        - name: traces
          hostPath:
            path: /var/lib/tracerd-kubernetes
            type: DirectoryOrCreate
        - name: earlier-traces
          hostPath:
            path: /var/lib/tracerd
            type: DirectoryOrCreate
        - name: config
          configMap:
            name: tracerd
        - name: tls
          secret:
            secretName: tracerd-tls
