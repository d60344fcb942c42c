//! `pacenfs completions` and `pacenfs man`, from the same definitions as `--help`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use super::failure::Failure;

/// The last sections of every page.
const ENDING: &str = r#".SH "EXIT STATUS"
0 on success, 2 for bad usage, and 1 for any other failure.
.SH "SEE ALSO"
.BR pacenfs (1),
.BR pacenfs.toml (5),
.BR exports (5),
.BR nfs (5)
.PP
The packages put the whole manual in \fI/usr/share/doc/pacenfs\fR.
"#;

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
    let commands = documented(command);
    let Some(dir) = &args.out_dir else {
        return printed(one_page(&commands).and_then(|page| io::stdout().write_all(&page)));
    };
    let write = |command: &Command| {
        let mut page = page(command)?;
        page.extend(ENDING.bytes());
        fs::write(dir.join(Man::new(command.clone()).get_filename()), page)
    };
    fs::create_dir_all(dir)
        .and_then(|()| commands.iter().try_for_each(write))
        .map_err(|error| Failure::new(format!("cannot write the pages into {dir:?}: {error}")))
}

/// `command`, and then every subcommand at any depth.
fn documented(command: Command) -> Vec<Command> {
    // clap_mangen leaves out the text of an option that `-h` hides.
    fn unhide(command: Command) -> Command {
        command.mut_args(|arg| arg.hide_short_help(false)).mut_subcommands(unhide)
    }
    fn flatten(mut command: Command) -> Vec<Command> {
        let below = command.get_subcommands().filter(|below| !below.is_hide_set());
        let below = Vec::from_iter(below.cloned().flat_map(flatten));
        // clap_mangen's own synopsis lists every option, without its value.
        let usage = command.render_usage().to_string().replacen("Usage: ", "", 1);
        [command.override_usage(usage)].into_iter().chain(below).collect()
    }
    let mut command = unhide(command).disable_help_subcommand(true);
    command.build();
    flatten(command)
}

fn page(command: &Command) -> io::Result<Vec<u8>> {
    let man = Man::new(command.clone().after_help(None));
    let mut page = Vec::new();
    man.source(concat!("pacenfs ", env!("CARGO_PKG_VERSION"))).render(&mut page)?;
    write_examples(command, &mut page)?;
    Ok(page)
}

/// The main page, with the options of every subcommand on it.
fn one_page(commands: &[Command]) -> io::Result<Vec<u8>> {
    let mut page = page(&commands[0])?;
    for command in &commands[1..] {
        writeln!(page, ".SH \"{}\"", command.get_bin_name().unwrap_or_default().to_uppercase())?;
        let (man, mut part) = (Man::new(command.clone()), Vec::new());
        man.render_synopsis_section(&mut part)?;
        man.render_description_section(&mut part)?;
        man.render_options_section(&mut part)?;
        write_examples(command, &mut part)?;
        page.extend(String::from_utf8_lossy(&part).replace("\n.SH ", "\n.SS ").bytes());
    }
    page.extend(ENDING.bytes());
    Ok(page)
}

/// clap_mangen would call them "EXTRA", and wrap their lines.
fn write_examples(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let Some(text) = command.get_after_help().map(ToString::to_string) else { return Ok(()) };
    writeln!(page, ".SH EXAMPLES\n.nf")?;
    for line in text.trim_start_matches("Examples:\n").lines() {
        writeln!(page, r"\&{}", line.trim_start().replace('\\', r"\e").replace('-', r"\-"))?;
    }
    writeln!(page, ".fi")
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

#[test]
fn the_manual_explains_every_option_of_every_subcommand() {
    let commands = documented(<super::Arguments as clap::CommandFactory>::command());
    let page = String::from_utf8(one_page(&commands).unwrap()).unwrap();
    let letters = |text: &str| text.replace(r"\*(Aq", "").replace(|c: char| !c.is_alphabetic(), "");
    let text = letters(&page);
    for arg in commands.iter().flat_map(Command::get_arguments).filter(|arg| !arg.is_hide_set()) {
        let help = arg.get_long_help().or(arg.get_help()).map(ToString::to_string);
        assert!(help.is_some_and(|help| text.contains(&letters(&help))), "{arg}");
    }
    assert!(page.contains(r"\fBpacenfs serve\fR [OPTIONS]") && page.contains(".SS EXAMPLES"));
}
