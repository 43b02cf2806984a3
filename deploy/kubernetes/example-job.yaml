# Two pods of one torchrun job. The image has torch, train.py and tracerd's wheel.
#
#   tracectl start --service tracerd.tracerd.svc --job train --steps 5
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
            - name: TRACERD_POD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: TRACERD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          resources:
            limits:
              nvidia.com/gpu: 1
          volumeMounts:
            # The directory and not the socket, which a restarted daemon makes anew.
            - name: tracerd
              mountPath: /run/tracerd
              readOnly: true
      volumes:
        - name: tracerd
          hostPath:
            path: /run/tracerd-agents
            type: DirectoryOrCreate
