//! The `spillring` command.

fn main() {}
