# An MPI job on three pods, with no sshd, no operator and no API rights. See docs/kubernetes.md.
#
# The Secret is not in this file, because whoever has it can run code in the pods. Make it first:
#
#     openssl rand -hex 16 | kubectl create secret generic ring --from-file=secret=/dev/stdin
#     kubectl apply -f indexed-job.yaml

# This Service gives pod 0 the name ring-0.ring, at which the other pods find it.
apiVersion: v1
kind: Service
metadata:
  name: ring
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: ring
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ring
spec:
  completionMode: Indexed
  completions: 3 # These two must be equal to --nnodes.
  parallelism: 3
  backoffLimit: 2 # A deleted pod counts as a failed one. This must be at least --max-restarts.
  template:
    spec:
      subdomain: ring # The name of the Service.
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: ring
          image: example.com/ring:1
          # The time-out must cover scheduling and pulling the image.
          command: [prun, --nnodes=3, -N, "2", --max-restarts=2, --launch-timeout=600, ring]
          env:
            - name: PRUN_SECRET
              valueFrom:
                secretKeyRef: {name: ring, key: secret}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        # MPI and NCCL need more shared memory than a pod's default of 64 MiB.
        - name: shm
          emptyDir: {medium: Memory}
