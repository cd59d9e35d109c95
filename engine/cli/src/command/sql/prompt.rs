//! The interactive prompt, with line editing and history.

use std::path::PathBuf;
use std::time::Instant;

use rustyline::error::ReadlineError;
use rustyline::history::{FileHistory, History};
use rustyline::{Behavior, Config, DefaultEditor};

use super::runner::Runner;
use crate::session::{is_complete, split_statements};
use crate::{Error, Output, Result, terminal};

const HELP: &str = "\
End a statement with ';'. `show tables;` lists the tables and `describe NAME;` shows one's columns.
Ctrl-C stops a statement. Ctrl-D or `quit` leaves.";

pub(super) fn run(runner: &mut Runner, output: &mut Output) -> Result<()> {
    // History is a convenience: a home that is missing or read-only is no reason to stop.
    let (mut history, path) = (FileHistory::with_config(&config()?), history_path());
    let _ = path.as_ref().map(|path| history.load(path));
    terminal::say(HELP);
    while let Some(script) = read_script(&mut history)? {
        let _ = history.add(script.trim_end());
        let _ = path.as_ref().map(|path| history.append(path));
        match run_typed(runner, &script, output) {
            Ok(()) => {}
            // Part of a result may be in the file, which must then never appear.
            Err(error) if output.is_unfinished() => return Err(error),
            Err(error @ Error::ClosedPipe) => return Err(error),
            Err(error) => terminal::report(&error),
        }
    }
    Ok(())
}

/// The prompt goes to the terminal itself, so that standard output holds only results.
fn config() -> Result<Config> {
    let config = Config::builder()
        .behavior(Behavior::PreferTerm)
        .max_history_size(1000);
    Ok(config.map_err(Error::failed)?.build())
}

/// Reads lines up to the end of a statement. `None` when the user leaves.
///
/// An editor takes over SIGINT for as long as it lives, so none lives while a statement runs.
fn read_script(history: &mut FileHistory) -> Result<Option<String>> {
    let mut editor =
        DefaultEditor::with_history(config()?, std::mem::take(history)).map_err(Error::failed)?;
    let mut script = String::new();
    while script.is_empty() || !is_complete(&script) {
        let line = match editor.readline(if script.is_empty() {
            "spillring> "
        } else {
            "       ... "
        }) {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => {
                script.clear();
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(None),
            Err(cause) => return Err(Error::Failed(format!("cannot read the terminal: {cause}"))),
        };
        match line
            .trim()
            .trim_matches([';', '.', '\\'])
            .to_lowercase()
            .as_str()
        {
            "quit" | "exit" | "q" if script.is_empty() => return Ok(None),
            "help" | "h" | "?" if script.is_empty() => terminal::say(HELP),
            _ => script.extend([&line, "\n"]),
        }
    }
    *history = std::mem::take(editor.history_mut());
    Ok(Some(script))
}

fn run_typed(runner: &mut Runner, script: &str, output: &mut Output) -> Result<()> {
    for statement in split_statements(script)? {
        let (start, rows_before) = (Instant::now(), runner.output_rows);
        runner.interrupts.cancel_on_next();
        runner.execute(statement.text, output)?;
        let rows = runner.output_rows - rows_before;
        let noun = if rows == 1 { "row" } else { "rows" };
        terminal::say(format_args!(
            "{rows} {noun} in {:.3} s",
            start.elapsed().as_secs_f64()
        ));
    }
    Ok(())
}

fn history_path() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    let folder = state
        .or_else(|| Some(std::env::home_dir()?.join(".local/state")))?
        .join("spillring");
    std::fs::create_dir_all(&folder).ok()?;
    Some(folder.join("history"))
}
