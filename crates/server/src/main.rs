//! The `pacenfs` command.

fn main() {}
