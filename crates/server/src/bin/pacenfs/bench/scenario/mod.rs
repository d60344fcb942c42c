//! Named workloads, each run with a feature off and on, and judged by its pass marks.

mod burst;
mod commit;
mod database;
mod fairness;
mod flood;
mod lab;
mod overhead;
mod resend;
mod stuck;
mod tls;
mod writers;

use std::fmt;

use clap::ValueEnum;
use lab::{Lab, PartEntry, is_chosen};
use pacenfs_load::Error;

use super::report::Part;
use super::rig::Site;
use crate::failure::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Scenario {
    /// UDP writers without congestion control overflow the server's socket
    Burst,
    /// A short timeout turns slow calls and lost replies into resends
    Resend,
    /// The duplicate request cache takes the CPU from small random I/O
    Database,
    /// Interleaved writers make the disk seek, and starve each other
    Writers,
    /// Every COMMIT waits for the whole file
    Commit,
    /// Clients with many calls in flight crowd out those with few
    Fairness,
    /// A client that ignores replies takes the server's memory and its store
    Flood,
    /// Calls that hang in one file hold up other files and other exports
    Stuck,
    /// What pacing costs when there is no pressure
    Overhead,
    /// What TLS costs, and how long one connection lasts under it
    Tls,
}

impl Scenario {
    pub(super) fn summary(self) -> String {
        let value = self.to_possible_value().unwrap_or_default();
        value.get_help().map(ToString::to_string).unwrap_or_default()
    }

    fn parts(self) -> &'static [PartEntry] {
        match self {
            Self::Burst => burst::PARTS,
            Self::Resend => resend::PARTS,
            Self::Database => database::PARTS,
            Self::Writers => writers::PARTS,
            Self::Commit => commit::PARTS,
            Self::Fairness => fairness::PARTS,
            Self::Flood => flood::PARTS,
            Self::Stuck => stuck::PARTS,
            Self::Overhead => overhead::PARTS,
            Self::Tls => tls::PARTS,
        }
    }

    fn variants(self) -> Vec<&'static str> {
        match self {
            Self::Burst => burst::VARIANTS.iter().map(|variant| variant.name).collect(),
            _ => vec![lab::OFF, lab::ON],
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.to_possible_value().unwrap_or_default().get_name())
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Scenario")]
pub(super) struct ScenarioArgs {
    /// Run a named workload with the feature that it tests off, then on
    #[arg(long, value_name = "NAME")]
    pub(super) scenario: Option<Scenario>,
    /// Run only these of its parts
    #[arg(long = "part", value_name = "NAME", value_delimiter = ',')]
    parts: Vec<String>,
    /// Run only these of its variants, such as off or on
    #[arg(long = "variant", value_name = "NAME", value_delimiter = ',')]
    variants: Vec<String>,
    /// Multiply its amounts of data and time by this. The marks are set for 1
    #[arg(long, value_name = "FACTOR", value_parser = parse_scale)]
    scale: Option<f64>,
    /// Exit with 1 if a pass mark is missed
    #[arg(long)]
    pub(super) strict: bool,
}

fn parse_scale(text: &str) -> Result<f64, &'static str> {
    let scale = text.parse().ok().filter(|scale| (0.001..=4.0).contains(scale));
    scale.ok_or("expected a number from 0.001 to 4")
}

impl ScenarioArgs {
    pub(super) fn is_given(&self) -> bool {
        self.strict || self.scale.is_some() || !self.parts.is_empty() || !self.variants.is_empty()
    }

    pub(super) fn scale(&self) -> f64 {
        self.scale.unwrap_or(1.0)
    }

    pub(super) fn check(&self, scenario: Scenario, has_url: bool) -> Result<(), Failure> {
        if has_url && (self.strict || !self.variants.is_empty()) {
            let problem = "--variant and --strict need its own server, and cannot go with a URL";
            return Err(Failure::usage(problem));
        }
        if has_url && scenario == Scenario::Stuck {
            return Err(Failure::usage("stuck hangs a store of its own, and cannot go with a URL"));
        }
        if has_url && scenario == Scenario::Tls {
            return Err(Failure::usage(
                "tls compares two servers of its own, and cannot go with a URL",
            ));
        }
        let parts = scenario.parts().iter().map(|part| part.0).collect();
        for (kind, given, known) in
            [("part", &self.parts, parts), ("variant", &self.variants, scenario.variants())]
        {
            if let Some(name) = given.iter().find(|name| !known.contains(&name.as_str())) {
                let known = known.join(", ");
                return Err(Failure::usage(format!(
                    "{scenario} has no {kind} {name:?}; it has {known}"
                )));
            }
        }
        Ok(())
    }

    /// Runs each chosen part as the iterator reaches it.
    pub(super) fn run(
        &self,
        scenario: Scenario,
        site: &Site,
    ) -> impl Iterator<Item = Result<Part, Error>> {
        let chosen = scenario.parts().iter().filter(|part| is_chosen(&self.parts, part.0));
        chosen.map(move |&(name, run)| {
            let mut lab = Lab::new(site, self.scale(), &self.variants, name);
            run(&mut lab).map(|()| lab.into_part())
        })
    }
}
