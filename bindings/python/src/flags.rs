//! Python's keyword options arrive as the command's flags, so that both take the same options.

use clap::{Args, Command};
use spillring_cli::{Error, Result};

pub(crate) fn parse<T: Args>(flags: &[String]) -> Result<T> {
    let command = Command::new("spillring")
        .no_binary_name(true)
        .disable_help_flag(true);
    let matches = T::augment_args(command).try_get_matches_from(flags);
    let parsed = matches.and_then(|matches| T::from_arg_matches(&matches));
    parsed.map_err(|error| {
        let text = error.to_string();
        let lines = text.trim_start_matches("error: ").lines().map(str::trim);
        let about_the_flag = lines.take_while(|line| !line.starts_with("Usage:"));
        let lines: Vec<_> = about_the_flag.filter(|line| !line.is_empty()).collect();
        Error::Usage(lines.join("; "))
    })
}
