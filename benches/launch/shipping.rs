//! Sending files to 16 hosts: the time beside `scp`, `tar | ssh` and `sbcast`, the bytes of a second
//! sending, and the memory that it takes.

use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::common::{PRUN, command, hosts, is_wanted, kilobytes, shell, worker_of};
use crate::timing::{Contender, Rules, Verdict, race_with};

const HOSTS: u32 = 16;
const LARGE: &str = "shipping 200 MB to 16 hosts";
const SMALL: &str = "shipping 25,000 files to 16 hosts";
/// Each host has its own `/var/tmp`, and the head's originals are in this folder.
const ORIGINALS: &str = "/var/tmp/originals";
const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

/// It needs a Slurm allocation of the 16 hosts, for `sbcast`. The other contenders use ssh.
pub fn report() -> Vec<Verdict> {
    // The small files have 2,000 bytes each, in 250 folders.
    shell(&format!(
        "mount -t tmpfs tmpfs /var/tmp; mkdir -p {ORIGINALS}/large {ORIGINALS}/small; cd {ORIGINALS}
         head -c 200000000 /dev/urandom >large/file
         for k in $(seq 250); do mkdir small/$k; head -c 200000 /dev/urandom | split -b 2000 - small/$k/file-; done
         cd /; {} true",
        prun()
    ));
    // The test cluster's sshd has no SFTP, so scp uses its own protocol.
    let scp = on_each_host(&format!("scp -Oq {ORIGINALS}/large/file $host:/var/tmp/received"));
    let sbcast = format!("sbcast {ORIGINALS}/large/file /var/tmp/received/file");
    let tar = on_each_host(&format!(
        "tar -C {ORIGINALS} -c small | ssh $host tar -C /var/tmp/received -x"
    ));
    // sbcast takes no folder.
    let sbcast_tar = format!(
        "tar -C {ORIGINALS} -cf /var/tmp/received/all.tar small; sbcast /var/tmp/received/all.tar /var/tmp/received/all.tar
         srun tar -C /var/tmp/received -xf /var/tmp/received/all.tar"
    );
    let verdicts = [
        compare(LARGE, "large", ("parallel scp", &scp, 1.0), ("sbcast", &sbcast)),
        compare(
            SMALL,
            "small",
            ("parallel tar | ssh", &tar, 1.5),
            ("tar, sbcast, srun tar", &sbcast_tar),
        ),
    ];
    empty_hosts();
    verdicts.concat()
}

fn prun() -> String {
    format!("{PRUN} --mca prm local --mca plm ssh -H {}", hosts(HOSTS))
}

/// A script that runs `line` for all hosts at once, and fails if one of them does.
fn on_each_host(line: &str) -> String {
    let hosts = hosts(HOSTS).replace(',', " ");
    format!(
        "for host in {hosts}; do {line} & all+=($!); done; for pid in ${{all[@]}}; do wait $pid; done"
    )
}

/// Removes what was sent, prun's caches, and the hashes that the head remembers.
fn empty_hosts() {
    let empty = "rm -rf /var/tmp/received /var/tmp/prun-files-*; mkdir /var/tmp/received";
    shell(&format!("{empty}; {}", on_each_host(&format!("ssh $host '{empty}'"))));
}

/// prun's time includes the start of a rank on each host, and the removal of the copies.
fn compare(
    work: &str,
    folder: &str,
    peer: (&str, &str, f64),
    sbcast: (&str, &str),
) -> Vec<Verdict> {
    if !is_wanted(work) {
        return Vec::new();
    }
    let ours = Contender::new("prun", &format!("{} --ship {ORIGINALS}/{folder} /bin/true", prun()));
    let script = |name: &str, text: &str| Contender {
        name: name.into(),
        words: ["bash", "-ec", text].map(Into::into).into(),
    };
    let contenders = [ours.clone(), script(peer.0, peer.1), script(sbcast.0, sbcast.1)];
    let rules = Rules { rounds: 3, limit: Duration::from_secs(120), before_each: empty_hosts };
    let verdicts = race_with(work, &rules, &contenders, &[(peer.0, peer.2)]);

    empty_hosts();
    println!(
        "  {:<34} {:>10} {:>10} {:>14} {:>14}",
        "", "ms", "MB sent", "head peak MB", "node peak MB"
    );
    let [first, second] = ["prun, first sending", "prun, second sending"].map(|name| {
        let (began, before) = (Instant::now(), bytes_sent());
        let [head, node] = peak_kilobytes(&ours).map(|it| it as f64 * 1024.0 / 1e6);
        let (took, sent) = (began.elapsed().as_millis(), (bytes_sent() - before) as f64 / 1e6);
        println!("  {name:<34} {took:>10} {sent:>10.2} {head:>14.1} {node:>14.1}");
        sent
    });
    let missed = if second < first / 100.0 { "" } else { ", missed" };
    println!(
        "  the second moves {:.3}% of the bytes; the goal is under 1%{missed}",
        second / first * 100.0
    );
    verdicts
}

/// All that the hosts have received, headers included.
fn bytes_sent() -> u64 {
    let sum =
        shell("awk '$1 ~ /^v[0-9]+:/ { sum += $10 } END { printf \"%.0f\", sum }' /proc/net/dev");
    sum.parse().unwrap()
}

/// Runs prun, and returns the most anonymous memory of its worker, and of a prun process on n1.
fn peak_kilobytes(prun: &Contender) -> [u64; 2] {
    let mut guard = command(&prun.words).stdout(Stdio::null()).spawn().unwrap();
    let sshd = shell(
        "ip netns pids n1 | xargs ps -o pid=,comm= -p | awk '$2 == \"sshd\" { print $1; exit }'",
    );
    let mut peaks = [0; 2];
    while guard.try_wait().unwrap().is_none() {
        let is_prun =
            |pid: &&String| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|it| it == b"prun\n");
        let on_node =
            descendants(&sshd).iter().filter(is_prun).map(|pid| kilobytes(pid, "RssAnon")).max();
        let on_head = kilobytes(&worker_of(guard.id()), "RssAnon");
        peaks = [peaks[0].max(on_head), peaks[1].max(on_node.unwrap_or(0))];
        thread::sleep(SAMPLE_INTERVAL);
    }
    assert!(guard.wait().unwrap().success());
    peaks
}

fn descendants(pid: &str) -> Vec<String> {
    let children = worker_of(pid);
    children
        .split_whitespace()
        .flat_map(|child| [vec![child.into()], descendants(child)].concat())
        .collect()
}
