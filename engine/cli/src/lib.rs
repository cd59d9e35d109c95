//! The parts of the `spillring` command.
