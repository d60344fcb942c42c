//! The `pacenfs` command.

fn main() -> std::process::ExitCode {
    pacenfs::cli::main()
}
