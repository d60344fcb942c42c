//! The commands that see and steer a running server.
//!
//! They `find` its `socket`, and speak HTTP over it. The server's `answers` are `reports` in JSON,
//! which the commands print as they are or as `tables`.

mod answers;
mod find;
mod reports;
mod socket;
mod tables;

use std::io::{self, Write};
use std::net::IpAddr;

use hyper::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::find::Choice;
use self::reports::{ClientRow, Freed};
pub(crate) use self::socket::Socket;
use crate::escape::{self, shown};
use crate::failure::Failure;
use crate::manual::printed;
use crate::serve::board::Outcome;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Say how a running server is, and what is wrong with it
    Status(Show),
    /// List a running server's clients, idle ones too
    Clients(Show),
    /// List a running server's exports, with their state, free space and load
    Exports(Show),
    /// List a running server's locks with their holders and waiters, or free a client's
    Locks {
        #[command(subcommand)]
        action: Option<LocksAction>,
        #[command(flatten)]
        show: Show,
    },
    /// Close a client's connections and forget its mounts
    ///
    /// It can connect again unless a rule denies it, and so it keeps its locks.
    Kick {
        /// The client's address
        address: IpAddr,
        #[command(flatten)]
        show: Show,
    },
    /// Reload a running server's configuration, reopen its audit log, and exit with the result
    Reload(Show),
}

#[derive(clap::Subcommand)]
pub(super) enum LocksAction {
    /// Free every lock of a client that is dead
    ///
    /// The client is not told. If it still runs, it goes on as if it had the locks.
    Free {
        /// The client's address
        address: IpAddr,
    },
}

#[derive(clap::Args)]
pub(super) struct Show {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,

    #[command(flatten)]
    server: Choice,
}

pub(super) fn run(command: &Command) -> Result<(), Failure> {
    match command {
        Command::Status(show) => show.get("/status", tables::status),
        Command::Clients(show) => show.get("/clients", |rows: &Vec<_>| tables::clients(rows)),
        Command::Exports(show) => show.get("/exports", |rows: &Vec<_>| tables::exports(rows)),
        Command::Locks { action: None, show } => {
            show.get("/locks", |rows: &Vec<_>| tables::locks(rows))
        }
        Command::Locks { action: Some(LocksAction::Free { address }), show } => show
            .ask::<Freed>(Method::POST, &format!("/locks/free/{address}"), tables::freed)
            .map(drop),
        Command::Kick { address, show } => show
            .ask::<ClientRow>(Method::POST, &format!("/kick/{address}"), tables::kicked)
            .map(drop),
        Command::Reload(show) => reload(show),
    }
}

fn reload(show: &Show) -> Result<(), Failure> {
    let success =
        |outcome: &Outcome| if outcome.errors.is_empty() { "Reloaded.\n" } else { "" }.into();
    let Outcome { is_applied, errors, warnings } = show.ask(Method::POST, "/reload", success)?;
    let warnings = warnings.iter().map(|warning| format!("warning: {warning}"));
    for line in warnings.chain(errors.iter().cloned()) {
        // With standard error closed, the exit code is all that can be said.
        let _ = writeln!(io::stderr(), "pacenfs: {}", shown(&line));
    }
    match (is_applied, errors.is_empty()) {
        (true, true) => Ok(()),
        (true, false) => Err(Failure::new("reloaded all but the above")),
        (false, _) => Err(Failure::new("did not reload; the old configuration stays in force")),
    }
}

impl Show {
    fn get<T: Serialize + DeserializeOwned>(
        &self,
        path: &str,
        table: impl Fn(&T) -> String,
    ) -> Result<(), Failure> {
        self.ask(Method::GET, path, table).map(drop)
    }

    /// Prints the answer, and returns it.
    fn ask<T: Serialize + DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        table: impl Fn(&T) -> String,
    ) -> Result<T, Failure> {
        let report = self.server.ask(method, path).map_err(Failure::new)?;
        let text = if self.json {
            let json = serde_json::to_string_pretty(&report).map_err(Failure::new)?;
            format!("{}\n", escape::json(&json))
        } else {
            table(&report)
        };
        printed(io::stdout().write_all(text.as_bytes())).map(|()| report)
    }
}
