# The example job with a daemon in each of its pods, for a namespace that may not mount the node's
# directories. It passes Pod Security's `restricted` level, and needs Kubernetes 1.29. It needs the
# secret `tracerd-tls` in its own namespace; the certificate is for the name train.NAMESPACE.svc.
#
#   tracectl start --service train.NAMESPACE.svc --job train --steps 5
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      shareProcessNamespace: true  # for parents, thread states and exit statuses
      securityContext:
        runAsUser: 1000
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: tracerd
          image: tracerd
          imagePullPolicy: IfNotPresent
          restartPolicy: Always  # It starts before the job, and is stopped after it.
          args:
            - --runtime-dir=/run/tracerd
            - --state-dir=/var/lib/tracerd
            - --shared
            - --flight-recorder
            - --keep-size=2GiB
            - --listen=[::]:7461
            - --tls-dir=/etc/tracerd/tls
            - --tls-operators=operator
          env:
            - name: TRACERD_HOST_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext:
            capabilities:
              drop: [ALL]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
            limits:
              memory: 2Gi
          volumeMounts:
            - name: tracerd
              mountPath: /run/tracerd
            - name: traces
              mountPath: /var/lib/tracerd
            - name: tls
              mountPath: /etc/tracerd/tls
              readOnly: true
      containers:
        - name: train
          image: your-training-image
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - exec torchrun --nnodes 2 --node-rank "$JOB_COMPLETION_INDEX" --master-addr train-0.train train.py
          env:
            - name: TRACERD
              value: "1"
            - name: TRACERD_JOB
              value: train
          securityContext:
            capabilities:
              drop: [ALL]
            allowPrivilegeEscalation: false
          resources:
            limits:
              nvidia.com/gpu: 1
          volumeMounts:
            - name: tracerd
              mountPath: /run/tracerd
              readOnly: true
      volumes:
        - name: tracerd
          emptyDir: {}
        - name: traces
          emptyDir: {}  # These end with the pod. Use a persistent volume for each pod to keep them.
        - name: tls
          secret:
            secretName: tracerd-tls
