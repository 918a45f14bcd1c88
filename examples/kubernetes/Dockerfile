# The images of the two manifests. Build them in a folder that has examples/ring.c and a static prun:
#
#     docker build --target ring -t example.com/ring:1 .
#     docker build --target ring-ssh -t example.com/ring-ssh:1 .

FROM debian:12 AS ring
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev libopenmpi-dev
COPY ring.c .
RUN mpicc ring.c -o /usr/local/bin/ring
# This line adds prun to any image.
COPY prun /usr/local/bin/prun

# Only an MPIJob needs ssh. The operator mounts the key in a folder that sshd finds too open.
FROM ring AS ring-ssh
RUN apt-get install -y --no-install-recommends openssh-server && mkdir -p /run/sshd \
 && echo 'StrictModes no' >>/etc/ssh/sshd_config \
 && printf '%s\n' 'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' >>/etc/ssh/ssh_config
