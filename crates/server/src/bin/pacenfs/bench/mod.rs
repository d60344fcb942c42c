//! `pacenfs bench`: a load generator for any NFSv3 server.
//!
//! A [`workload`] or a [`scenario`] makes plans, which `pacenfs_load` runs on a [`rig`].
//! [`report`], [`table`] and [`plot`] show the results.

mod console;
mod model;
mod plot;
mod report;
mod rig;
mod scenario;
mod table;
mod workload;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use clap::ValueEnum;
use console::Terminal;
use pacenfs_client::{Credential, Tls, Transport};
use pacenfs_load::{Doing, Error, Url};
use report::{FORMAT, Part, Run};
use rig::{Setup, Site, Storage};
use scenario::{Scenario, ScenarioArgs};
use serde_json::{Value, json};
use workload::{WorkloadArgs, parse_time};

use super::failure::Failure;

/// Unlike `/tmp`, this is on a disk almost everywhere.
const DEFAULT_DIR: &str = "/var/tmp";

const EXAMPLES: &str = "Examples:
  pacenfs bench --op getattr --depth 32
  pacenfs bench nfs://filer/export --op write --size 1MiB --duration 10s
  pacenfs bench burst --plot burst.svg";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A server as nfs://HOST[:PORT]/PATH, a scenario's name, or both. With no server, it starts its own
    #[arg(value_name = "URL|SCENARIO", num_args = 0..=2, value_parser = parse_subject)]
    subjects: Vec<Subject>,
    /// Print one JSON object and no table
    #[arg(long)]
    json: bool,
    /// Draw latency against time, and histograms, in this file
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    workload: WorkloadArgs,
    #[command(flatten)]
    scenario: ScenarioArgs,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Server")]
struct ServerArgs {
    /// The server's MOUNT port [default: the URL's port]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    mount_port: Option<u16>,
    /// The user to call the server as [default: your own]
    #[arg(long)]
    uid: Option<u32>,
    /// The group to call the server as [default: your own]
    #[arg(long)]
    gid: Option<u32>,
    /// Call over TLS, and trust the ca.pem in this folder
    #[arg(long, value_name = "DIR")]
    tls: Option<PathBuf>,
    /// Show the certificate NAME.pem of that folder, with NAME.key
    #[arg(long, value_name = "NAME", requires = "tls")]
    tls_client: Option<String>,
    /// Give up when a client has had no reply for this long
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = parse_time)]
    timeout: Duration,
    /// Where its own server keeps files [default: $TMPDIR, or /var/tmp]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Have its own server keep files in memory
    #[arg(long, conflicts_with = "dir")]
    memory: bool,
}

#[derive(Clone, Debug)]
enum Subject {
    Url(Url),
    Scenario(Scenario),
}

fn parse_subject(text: &str) -> Result<Subject, String> {
    if text.contains([':', '/']) {
        return Ok(Subject::Url(text.parse()?));
    }
    Scenario::from_str(text, false).map(Subject::Scenario).map_err(|_| {
        let names: Vec<_> = Scenario::value_variants().iter().map(Scenario::to_string).collect();
        format!("expected nfs://HOST[:PORT]/PATH, or a scenario: {}", names.join(", "))
    })
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let (url, scenario) = args.subjects()?;
    args.check(url.is_some(), scenario)?;
    args.plot.as_deref().map(check_writable).transpose()?;
    // Each client takes a descriptor, and two with a server of our own.
    super::serve::raise_descriptor_limit();
    let transport = if scenario.is_some() { Transport::Tcp } else { args.workload.transport() };
    let site = args.site(url, transport)?;
    match scenario {
        Some(scenario) => args.run_scenario(scenario, &site),
        None => Ok(args.run_workload(&site)?),
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(error)
    }
}

impl ServerArgs {
    fn tls(&self, host: &str) -> Result<Option<Tls>, Error> {
        let Some(dir) = &self.tls else { return Ok(None) };
        let read = |name: String| {
            let path = dir.join(name);
            fs::read(&path).doing(format_args!("read {}", path.display()))
        };
        let own = |name| -> Result<_, Error> {
            Ok([read(format!("{name}.pem"))?, read(format!("{name}.key"))?].join(&b'\n'))
        };
        let own = self.tls_client.as_ref().map(own).transpose()?;
        let tls = Tls::new(host, &read("ca.pem".into())?, own.as_deref());
        tls.map(Some).doing(format_args!("use the certificates in {}", dir.display()))
    }
}

impl Args {
    fn subjects(&self) -> Result<(Option<Url>, Option<Scenario>), Failure> {
        let (mut url, mut scenario) = (None, self.scenario.scenario);
        for subject in &self.subjects {
            let is_second = match subject {
                Subject::Url(given) => url.replace(given.clone()).is_some(),
                Subject::Scenario(given) => scenario.replace(*given).is_some(),
            };
            if is_second {
                return Err(Failure::usage("give at most one URL and one scenario"));
            }
        }
        Ok((url, scenario))
    }

    /// Refuses a flag that would have no effect.
    fn check(&self, has_url: bool, scenario: Option<Scenario>) -> Result<(), Failure> {
        let ServerArgs { mount_port, uid, gid, ref dir, memory, .. } = self.server;
        let problem = if has_url && (memory || dir.is_some()) {
            "--dir and --memory are for its own server, and cannot go with a URL"
        } else if !has_url && (mount_port.is_some() || uid.is_some() || gid.is_some()) {
            "--mount-port, --uid and --gid need a URL"
        } else if !has_url && self.server.tls.is_some() {
            "--tls needs a URL; the scenario `tls` measures a server of its own"
        } else if scenario.is_some() && (memory || self.workload.is_given()) {
            "a scenario sets its own workload and store; use --part and --scale to change it"
        } else if let Some(scenario) = scenario {
            return self.scenario.check(scenario, has_url);
        } else if self.scenario.is_given() {
            "--part, --variant, --scale and --strict need a scenario"
        } else {
            return self.workload.check();
        };
        Err(Failure::usage(problem))
    }

    fn site(&self, url: Option<Url>, transport: Transport) -> Result<Site, Error> {
        let ServerArgs { mount_port, uid, gid, timeout, ref dir, .. } = self.server;
        let uid = uid.unwrap_or_else(|| rustix::process::geteuid().as_raw());
        let gid = gid.unwrap_or_else(|| rustix::process::getegid().as_raw());
        let from_environment = || std::env::var_os("TMPDIR").filter(|dir| !dir.is_empty());
        Ok(Site {
            console: Rc::new(Terminal::install(self.plot.is_some())?),
            tls: url.as_ref().map(|url| self.server.tls(&url.host)).transpose()?.flatten(),
            url,
            mount_port,
            transport,
            timeout,
            credential: Credential::new(uid, gid),
            dir: dir
                .clone()
                .unwrap_or_else(|| from_environment().unwrap_or(DEFAULT_DIR.into()).into()),
        })
    }

    fn run_workload(&self, site: &Site) -> Result<(), Error> {
        let storage = if self.server.memory { Storage::Memory } else { Storage::Disk };
        let store = site.describe(&storage);
        let mut rig = site.rig(Setup::new(storage))?;
        let (workload, plan) = self.workload.prepare(&mut rig.session)?;
        let run = Run::new("", rig.session.run("measuring", plan, |_| {})?);
        let (description, fault) = (workload.describe(), run.measurement.first_fault());
        let mut report = run.to_json();
        report["store"] = json!(store);
        report["workload"] = json!(workload);
        let part = Part { description, store, runs: vec![run], ..Part::default() };
        self.print_text(&table::part(&part))?;
        self.conclude(report, "pacenfs bench", &[part])?;
        fault.map_or(Ok(()), |fault| Err(fault.into()))
    }

    fn run_scenario(&self, scenario: Scenario, site: &Site) -> Result<(), Failure> {
        let title = format!("{scenario}: {}", scenario.summary());
        self.print_text(&format!("{title}\n"))?;
        let mut parts = Vec::new();
        for part in self.scenario.run(scenario, site) {
            let part = parts.push_mut(part?);
            self.print_text(&format!("\n{}", table::part(part)))?;
        }
        let marks = parts.iter().flat_map(|part| &part.marks);
        let (held, all) = (marks.clone().filter(|mark| mark.holds).count(), marks.count());
        if all > 0 {
            self.print_text(&format!("\n{held} of {all} pass marks hold.\n"))?;
        }
        let report = json!({ "scenario": scenario.to_string(), "scale": self.scenario.scale(), "parts": parts });
        self.conclude(report, &title, &parts)?;
        if self.scenario.strict && held < all {
            return Err(Failure::new("not every pass mark holds"));
        }
        Ok(())
    }

    fn print_text(&self, text: &str) -> Result<(), Error> {
        if self.json { Ok(()) } else { print(text) }
    }

    fn conclude(&self, mut report: Value, title: &str, parts: &[Part]) -> Result<(), Error> {
        if self.json {
            report["format"] = json!(FORMAT);
            print(&format!("{report:#}\n"))?;
        }
        let Some(path) = &self.plot else { return Ok(()) };
        fs::write(path, plot::draw(title, parts)).doing(format_args!("write {}", path.display()))
    }
}

fn print(text: &str) -> Result<(), Error> {
    io::stdout().write_all(text.as_bytes()).doing("print the results")
}

/// Finds out before a long run, and leaves the file as it was.
fn check_writable(path: &Path) -> Result<(), Error> {
    let checked = match fs::File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        Err(_) => fs::File::options().append(true).open(path).map(drop),
    };
    checked.doing(format_args!("write {}", path.display()))
}
