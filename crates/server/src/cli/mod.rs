//! The `pacenfs` command. Nothing here is part of the library's API.

mod bench;
mod check;
mod config;
mod failure;
mod logging;
mod serve;
mod units;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::failure::Failure;

/// A user-space NFSv3 server that needs no root and no rpcbind.
#[derive(Parser)]
#[command(name = "pacenfs", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve a directory, a file system in memory, or the exports of a file
    Serve(serve::Args),
    /// Load any NFSv3 server and measure it, with no mount and no root
    Bench(bench::Args),
    /// Validate a configuration or exports file, and print what it means
    Check(check::Args),
}

/// Runs the command line. Bad usage exits with 2, and any other failure with 1.
pub fn main() -> ExitCode {
    let result = match Arguments::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Check(args) => check::run(args),
    };
    result.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
