//! What `pacenfs bench` and loopback allow: the load generator against canned replies.

use std::process::Command;

use serde_json::Value;
use support::{Canned, Quirk, binary};

const WORKLOADS: [&str; 5] = [
    "--op getattr --clients 4 --depth 32",
    "--op getattr --clients 1 --depth 1",
    "--op random-read --clients 4 --depth 16 --file-size 1MiB",
    "--op write --clients 4 --depth 16 --file-size 1MiB",
    "--op read --size 1MiB --clients 4 --depth 2 --file-size 1MiB",
];

fn main() {
    let url = format!("nfs://{}/", Canned::start(Quirk::None));
    for workload in WORKLOADS {
        let mut rates = [(); 3].map(|()| calls_per_second(&url, workload));
        rates.sort_by(f64::total_cmp);
        let [low, median, high] = rates;
        println!("{median:>9.0} calls/s ({low:.0} to {high:.0})  {workload}");
    }
}

fn calls_per_second(url: &str, workload: &str) -> f64 {
    let mut command = Command::new(binary());
    command.args(["bench", url, "--json", "--duration", "500ms"]).args(workload.split(' '));
    let output = command.output().expect("run pacenfs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout).expect("a report");
    report["calls_per_second"].as_f64().expect("a rate")
}
