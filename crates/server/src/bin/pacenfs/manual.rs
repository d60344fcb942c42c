//! `pacenfs completions` and `pacenfs man`, from the same definitions as `--help`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use super::failure::Failure;

#[derive(clap::Args)]
pub(super) struct CompletionsArgs {
    /// The shell to complete for
    shell: Shell,
}

#[derive(clap::Args)]
pub(super) struct ManArgs {
    /// Write pacenfs.1 and a page for each subcommand into this directory, instead of printing
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
}

pub(super) fn completions(args: &CompletionsArgs, mut command: Command) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "pacenfs", &mut script);
    printed(io::stdout().write_all(&script))
}

pub(super) fn man(args: &ManArgs, command: Command) -> Result<(), Failure> {
    let Some(dir) = &args.out_dir else { return printed(print_one_page(command)) };
    fs::create_dir_all(dir)
        .and_then(|()| clap_mangen::generate_to(command, dir))
        .map_err(|error| Failure::new(format!("cannot write the pages into {dir:?}: {error}")))
}

/// The main page, with the options of every subcommand on it.
fn print_one_page(command: Command) -> io::Result<()> {
    let mut page = Vec::new();
    let command = command.disable_help_subcommand(true);
    Man::new(command.clone()).render(&mut page)?;
    for subcommand in command.get_subcommands() {
        let name = format!("pacenfs {}", subcommand.get_name());
        writeln!(page, ".SH \"{}\"", name.to_uppercase())?;
        let (man, mut part) = (Man::new(subcommand.clone().bin_name(name)), Vec::new());
        man.render_synopsis_section(&mut part)?;
        man.render_options_section(&mut part)?;
        page.extend(String::from_utf8_lossy(&part).replace("\n.SH ", "\n.SS ").bytes());
    }
    io::stdout().write_all(&page)
}

/// A reader that has had enough, such as `head`, is no failure.
pub(super) fn printed(result: io::Result<()>) -> Result<(), Failure> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}
