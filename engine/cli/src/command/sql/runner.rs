//! Runs the statements of `spillring sql` in a session, with a progress bar, until Ctrl-C.

use std::sync::Arc;

use super::progress::Bar;
use super::signals::Interrupts;
use crate::{Error, Output, Parameters, Result, Session};

pub(super) struct Runner {
    pub(super) session: Session,
    pub(super) interrupts: Arc<Interrupts>,
    /// The rows of all results so far.
    pub(super) output_rows: u64,
}

impl Runner {
    /// Runs one statement to its end, or until it is interrupted.
    pub(super) fn execute(&mut self, sql: &str, output: &mut Output) -> Result<()> {
        let session = &self.session;
        let mut progress = None;
        let run = async {
            let query = session.plan(sql, Parameters::new()).await?;
            let execution = session.start(&query).await?;
            // Only the physical plan is needed from here on.
            drop(query);
            let _bar = Bar::show(progress.insert(execution.progress()), session.runtime());
            execution.write(output).await
        };
        let outcome = session.block_on(async {
            tokio::select! {
                biased;
                () = self.interrupts.next() => Err(Error::Interrupted),
                outcome = run => outcome,
            }
        });
        self.output_rows += progress.map_or(0, |progress| progress.output_rows());
        outcome
    }
}
