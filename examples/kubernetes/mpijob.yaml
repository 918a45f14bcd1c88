# prun as the launcher of an MPIJob. This needs Kubeflow's MPI Operator. See docs/kubernetes.md.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: ring
spec:
  slotsPerWorker: 2
  runPolicy:
    cleanPodPolicy: Running
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: example.com/ring-ssh:1
              # prun reads the operator's hostfile, and waits this long for workers that start late.
              command: [prun, --launch-timeout=600, ring]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: example.com/ring-ssh:1
              command: [/usr/sbin/sshd, -De]
              volumeMounts:
                - {name: shm, mountPath: /dev/shm}
          volumes:
            # MPI and NCCL need more shared memory than a pod's default of 64 MiB.
            - name: shm
              emptyDir: {medium: Memory}
