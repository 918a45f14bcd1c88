//! The manifests in `examples/kubernetes`, on a real Kubernetes with the static prun.
//!
//! The tests make images of the names that the manifests use. They also stand in for the scheduler, which
//! lets them choose the order of the pods, and for the MPI Operator.

use serde_json::{Value, json};

use crate::containers::files_of;
use crate::support::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/kubernetes");

fn kubernetes(test: impl FnOnce()) {
    cluster_with(&["-n", "1", &format!("{ROOT}/tests/with-kubernetes")], || {
        ok("kubectl cordon head");
        test();
        ok("kubectl delete jobs,pods --all --grace-period 1 --cascade=foreground");
    });
}

/// Makes the directory `image`, with prun, Open MPI and `files`. Its command `ring` runs the ring, shows
/// the variable `shown`, and then runs `rest`.
fn make_image(files: &str, shown: &str, rest: &str) {
    Library::OpenMpi4.build("examples/ring.c");
    write(
        "wrapper",
        format!("#!/bin/sh\n{WORK}/ring || exit\necho $(hostname) ${{{shown}-unset}}\n{rest}"),
    );
    ok(format!(
        "'{ROOT}/tests/make-image' image {WORK}/ring {} {files}
         install -t image/bin '{ROOT}/target/static/prun'; install wrapper image/bin/ring",
        files_of(Library::OpenMpi4)
    ));
}

fn create(object: &Value) {
    write("object.json", object.to_string());
    ok("kubectl create -f object.json");
}

/// Waits for the first line that `kubectl get --watch` prints.
fn first_line(arguments: &str) -> String {
    let mut watch = Running::start(format!("kubectl get --watch {arguments}"));
    watch.stdout.expect("\n");
    watch.signal(nix::sys::signal::SIGKILL);
    watch.wait().stdout.lines().next().unwrap().into()
}

/// Waits for a new pod with this label, and lets it start. Returns its name.
fn start_pod(label: &str) -> String {
    let pod = first_line(&format!("pods -l {label} --field-selector spec.nodeName= -o name"));
    let name = pod.trim_start_matches("pod/");
    create(&json!({
        "apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": "head"}
    }));
    ok(format!(
        "kubectl wait {pod} --for=jsonpath={{.status.containerStatuses[0].containerID}} --timeout=45s"
    ));
    name.into()
}

fn follow(pod: &str) -> Running {
    Running::start(format!("kubectl logs --follow {pod}"))
}

#[test]
#[ignore = "needs the Kubernetes of tests/run-platforms"]
fn an_indexed_job_starts_in_any_order_and_survives_a_deleted_pod() {
    kubernetes(|| {
        let rest = "env | grep PRUN_SECRET; [ $PRUN_RESTART_COUNT = 1 ] || exec sleep 999";
        make_image("", "JOB_COMPLETION_INDEX", rest);
        ok(format!(
            "'{ROOT}/tests/load-image' image example.com/ring:1
             openssl rand -hex 16 | kubectl create secret generic ring --from-file=secret=/dev/stdin
             kubectl apply -f '{EXAMPLES}/indexed-job.yaml'"
        ));
        let start = |index| start_pod(&format!("batch.kubernetes.io/job-completion-index={index}"));
        let [_, first, second] = [2, 0, 1].map(start);
        let mut log = follow(&first);
        (0..6).for_each(|_| log.stdout.expect("ring-"));

        ok(format!("kubectl delete pod {second}"));
        log.stdout.expect("waiting for ring-1 to join again");
        start(1);
        let ran = log.wait();
        let lines = [
            &["  hosts: waiting for ring-1 to join again"][..],
            &["prun: restart 1 of 2: the daemon on ring-1 was sent SIGTERM"],
            &["ring ok: ranks=6 nodes=3"; 2],
            &["ring-0 0"; 4],
            &["ring-1 1"; 4],
            &["ring-2 2"; 4],
        ];
        assert_eq!(ran.sorted(), lines.concat());
        ok("kubectl wait job/ring --for=condition=Complete");
    });
}

/// A pod of the example MPIJob, with what the operator adds to it.
fn operators_pod(role: &str, name: &str, variables: &[(&str, &str)]) -> Value {
    let job = json(format!("kubectl label --local -f '{EXAMPLES}/mpijob.yaml' a=b -o json"));
    let mut spec = job["spec"]["mpiReplicaSpecs"][role]["template"]["spec"].clone();
    let append = |list: &mut Value, item| match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    };
    for &(name, value) in [("K_MPI_JOB_ROLE", &*role.to_lowercase())].iter().chain(variables) {
        append(&mut spec["containers"][0]["env"], json!({"name": name, "value": value}));
    }
    for (name, path) in [("ssh", "/root/.ssh"), ("mpi", "/etc/mpi")] {
        append(
            &mut spec["containers"][0]["volumeMounts"],
            json!({"name": name, "mountPath": path}),
        );
        let secret = json!({"secretName": name, "defaultMode": 0o600});
        append(&mut spec["volumes"], json!({"name": name, "secret": secret}));
    }
    spec["hostname"] = name.into();
    spec["subdomain"] = "ring".into();
    spec["restartPolicy"] = "Never".into();
    let metadata = json!({"name": name, "labels": {"app": "ring", "name": name}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

#[test]
#[ignore = "needs the Kubernetes of tests/run-platforms"]
fn the_launcher_of_an_mpijob_waits_for_its_workers() {
    kubernetes(|| {
        make_image("/usr/sbin/sshd /usr/bin/ssh", "K_MPI_JOB_ROLE", "");
        ok(format!(
            "mkdir -p image/etc/ssh image/run/sshd; ssh-keygen -A -f image >/dev/null
             printf '%s\\n' root:x:0:0::/root:/bin/sh sshd:x:1:1::/:/bin/false >image/etc/passwd
             echo StrictModes no >image/etc/ssh/sshd_config
             printf '%s\\n' 'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' >image/etc/ssh/ssh_config
             '{ROOT}/tests/load-image' image example.com/ring-ssh:1

             ssh-keygen -q -t ecdsa -b 521 -m PEM -N '' -f id_rsa
             kubectl create secret generic ssh --from-file=id_rsa --from-file=authorized_keys=id_rsa.pub
             printf 'ring-worker-%d.ring.default.svc slots=2\\n' 0 1 >hostfile
             kubectl create secret generic mpi --from-file=hostfile
             kubectl create service clusterip ring --clusterip=None"
        ));
        let start = |role, name, variables| {
            create(&operators_pod(role, name, variables));
            start_pod(&format!("name={name}"))
        };
        let variables = [
            ("OMPI_MCA_orte_default_hostfile", "/etc/mpi/hostfile"),
            ("OMPI_MCA_orte_keep_fqdn_hostnames", "true"),
            ("OMPI_MCA_orte_set_default_slots", "2"),
            ("OMPI_MCA_plm_rsh_args", "-o ConnectionAttempts=10"),
        ];
        let mut log = follow(&start("Launcher", "ring-launcher", &variables));
        log.stdout.expect("on: ring-worker-[0-1].ring.default.svc");
        start("Worker", "ring-worker-1", &[]);
        start("Worker", "ring-worker-0", &[]);

        let ran = log.wait();
        assert_eq!(ran.stdout.matches("prun: ").count(), 1, "{ran}");
        // A login through sshd has none of the pod's variables, and must not get the launcher's instead.
        let lines = [
            &["ring ok: ranks=4 nodes=2"][..],
            &["ring-worker-0 unset"; 2],
            &["ring-worker-1 unset"; 2],
        ];
        assert!(ran.sorted().ends_with(&lines.concat()), "{ran}");
        ok("kubectl wait pod/ring-launcher --for=jsonpath={.status.phase}=Succeeded");
    });
}
