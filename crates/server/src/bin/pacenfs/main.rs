//! The `pacenfs` command.

mod admin;
mod audit;
mod bench;
mod check;
mod config;
mod escape;
mod failure;
mod http;
mod logging;
mod manual;
mod metrics;
mod serve;
mod systemd;
mod tls;
mod top;
mod units;

use std::process::ExitCode;
use std::sync::LazyLock;

use clap::{CommandFactory, Parser, Subcommand};
use signal_hook::consts::{SIGHUP, SIGUSR1};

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
    /// Serve a directory, a bucket or a file system in memory, and mount it on this machine
    #[command(after_help = serve::mount::EXAMPLES)]
    Mount(serve::mount::MountArgs),
    /// Load any NFSv3 server and measure it, with no mount and no root
    Bench(bench::Args),
    /// Validate a configuration or exports file, and print what it means
    Check(check::Args),
    /// Make and revoke the certificates for `serve --tls`
    Tls(tls::Args),
    /// Watch a running server, and say what is wrong with it
    Top(top::Args),
    #[command(flatten)]
    Admin(admin::Command),
    /// Print a script that completes these commands in a shell
    Completions(manual::CompletionsArgs),
    /// Print the manual page
    Man(manual::ManArgs),
}

/// Runs the command line. Bad usage exits with 2, and any other failure with 1.
fn main() -> ExitCode {
    LazyLock::force(&serve::terminal::IS_UNDER_NOHUP);
    if std::env::args_os().nth(1).is_some_and(|command| command == "serve") {
        // Before all else: until they are caught, these end the process. An early reload has
        // nothing to do, since the file is yet to be read.
        for signal in [SIGHUP, SIGUSR1] {
            signal_hook::flag::register(signal, Default::default()).ok();
            // A parent can cover the time before `main` by blocking them.
            pacenfs_os::signals::unblock(signal);
        }
    }
    let result = match Arguments::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Mount(args) => serve::mount::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Check(args) => check::run(args),
        Command::Tls(args) => tls::run(args),
        Command::Top(args) => top::run(&args),
        Command::Admin(command) => admin::run(&command),
        Command::Completions(args) => manual::completions(&args, Arguments::command()),
        Command::Man(args) => manual::man(&args, Arguments::command()),
    };
    result.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

#[test]
fn the_short_help_of_serve_fits_a_screen_and_the_long_one_has_the_rest() {
    let help =
        |flag| Arguments::try_parse_from(["pacenfs", "serve", flag]).err().unwrap().to_string();
    let (short, long) = (help("-h"), help("--help"));
    assert!(short.lines().count() <= 24 && short.lines().all(|line| line.len() <= 100), "{short}");
    assert!(short.contains("Examples:") && !short.contains("--dirty-limit"), "{short}");
    assert!(long.contains("Write-back:") && long.contains("--dirty-limit"), "{long}");
}
