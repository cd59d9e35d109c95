//! Materialized views: query results that are kept in spare memory, and dropped when queries need it.
//!
//! | job | modules |
//! | --- | --- |
//! | entering DataFusion's planning | `planner`, `optimize`, `named`, `definition`, `sql`, `settings` |
//! | view matching | `matching`, `normal_form`, `subplan`, `subsumption`, `rollup`, `averages`, `compensation` |
//! | checking that a view is fresh | `stored_plan`, `source`, `fingerprint` |
//! | choosing what to compute and keep | `rewrite`, `view`, `registry`, `automatic`, `benefit` |
//! | storing and reading rows | `pages`, `scan` |

mod automatic;
mod averages;
mod benefit;
mod compensation;
mod definition;
mod fingerprint;
mod info;
mod matching;
mod named;
mod normal_form;
mod optimize;
mod pages;
mod planner;
mod registry;
mod rewrite;
mod rollup;
mod scan;
mod settings;
mod source;
mod sql;
mod stored_plan;
mod subplan;
mod subsumption;
mod view;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::prelude::{DataFrame, SessionContext};
use spillring::Runtime;

use definition::Definition;
pub use info::{Suggestion, ViewInfo, ViewOptions, ViewState};
use named::NamedView;
use registry::Registry;
use settings::Settings;
use sql::{Command, IfTaken};
use stored_plan::StoredPlan;
use view::View;

/// Call it last, because its planner wraps the one that is installed, and passes optimised plans on.
pub(crate) fn install(mut builder: SessionStateBuilder, runtime: &Runtime) -> SessionStateBuilder {
    let registry = Arc::new(Registry::new(runtime.clone()));
    let rules = &mut builder.optimizer().get_or_insert_default().rules;
    rules.insert(0, Arc::new(planner::DeferOptimization(registry.clone())));
    let config = builder.config().get_or_insert_default();
    config.set_extension(registry.clone());
    config.options_mut().extensions.insert(Settings::default());
    let inner = builder
        .query_planner()
        .take()
        .expect("our own planner was installed");
    builder.with_query_planner(Arc::new(planner::Planner { inner, registry }))
}

/// The materialized views of a context.
///
/// A view keeps a query's result in memory that no query needs. It answers queries that name it,
/// and also those that can be derived from it. It is never stale, and the runtime may drop it at
/// any moment: then the tables answer.
///
/// ```no_run
/// # use spillring_datafusion::{ViewOptions, Views};
/// # async fn run(ctx: datafusion::prelude::SessionContext) -> datafusion::error::Result<()> {
/// let views = Views::of(&ctx)?;
/// let query = "select dept, region, count(*), sum(pay) from staff group by dept, region";
/// views.create("totals", query, ViewOptions::default()).await?;
///
/// let rollup = "select dept, avg(pay) from staff where region = 'north' group by dept";
/// ctx.sql(rollup).await?.show().await?;
/// assert_eq!(views.list().await[0].hits, 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Views {
    ctx: SessionContext,
    registry: Arc<Registry>,
}

impl Views {
    /// The views of `ctx`, which it shares with the contexts that are made from its state.
    ///
    /// # Errors
    ///
    /// If [`install`](crate::install) was not called on it.
    pub fn of(ctx: &SessionContext) -> Result<Self> {
        let registry = ctx.state_ref().read().config().get_extension();
        let Some(registry) = registry else {
            return plan_err!("views need a runtime: call spillring_datafusion::install first");
        };
        let ctx = ctx.clone();
        Ok(Self { ctx, registry })
    }

    /// Runs `sql` if it is `CREATE`, `DROP`, `REFRESH` or `SHOW MATERIALIZED VIEW`, none of which
    /// [`SessionContext::sql`] takes. Returns `None` for any other statement.
    ///
    /// # Errors
    ///
    /// If the statement is malformed, and as for the method that does the same.
    pub async fn execute(&self, sql: &str) -> Result<Option<DataFrame>> {
        if !sql::may_be_command(sql) {
            return Ok(None);
        }
        let settings = self.ctx.copied_config().options().sql_parser.clone();
        match sql::parse(sql, &settings)? {
            None => return Ok(None),
            Some(Command::List) => {
                return self
                    .ctx
                    .read_batch(sql::listing(&self.list().await)?)
                    .map(Some);
            }
            Some(Command::Suggest) => {
                return self
                    .ctx
                    .read_batch(sql::suggested(&self.suggest().await)?)
                    .map(Some);
            }
            Some(Command::Create {
                name,
                query,
                options,
                if_taken,
            }) => self.define(name, query, options, if_taken).await?,
            Some(Command::Refresh(name)) => self.refresh(name).await?,
            Some(Command::Drop { name, must_exist }) => {
                if must_exist || self.ctx.table_exist(name.clone())? {
                    self.remove(name).await?;
                }
            }
        }
        let nothing = LogicalPlanBuilder::empty(false).build()?;
        Ok(Some(DataFrame::new(self.ctx.state(), nothing)))
    }

    /// Computes `query`, and registers it as the view `name`.
    ///
    /// # Errors
    ///
    /// If the name is taken or the query fails, or if its result could change unseen: it calls a
    /// function such as `now()` or `random()`, or reads a table that cannot be [watched](Self::watch).
    pub async fn create(
        &self,
        name: impl Into<TableReference>,
        query: &str,
        options: ViewOptions,
    ) -> Result<()> {
        self.define(name.into(), query, options, IfTaken::Fail)
            .await
    }

    /// Computes the view again, and takes on any change to its columns.
    ///
    /// # Errors
    ///
    /// If there is no such view, and as for [`create`](Self::create).
    pub async fn refresh(&self, name: impl Into<TableReference>) -> Result<()> {
        let (name, state) = (name.into(), self.ctx.state());
        let view = self.named(&name).await?;
        let definition = view
            .definition
            .clone()
            .expect("a named view has a definition");
        let table = self
            .materialize(&name, definition, view.options, &state)
            .await?;
        *table.view.usage.lock() = *view.usage.lock();
        self.register(name, table, Some(view))
    }

    /// Drops the view. Queries that are reading it finish.
    ///
    /// # Errors
    ///
    /// If there is no such view.
    pub async fn remove(&self, name: impl Into<TableReference>) -> Result<()> {
        let name = name.into();
        let view = self.named(&name).await?;
        self.ctx.deregister_table(name)?;
        self.registry.remove(&view);
        Ok(())
    }

    /// The named views, then the results that the automatic mode holds or has used.
    pub async fn list(&self) -> Vec<ViewInfo> {
        let state = self.ctx.state();
        let (mut fingerprinter, mut infos) = (self.registry.fingerprinter(&state), Vec::new());
        for view in self.registry.views() {
            infos.push(view.info(&mut fingerprinter).await);
        }
        infos.retain(|info| info.query.is_some() || info.size_bytes > 0 || info.hits > 0);
        infos
    }

    /// Turns the automatic mode on or off, as `SET spillring.automatic_views` does.
    ///
    /// It keeps the results of costly aggregates and windows that recur.
    pub fn set_automatic(&self, is_on: bool) {
        let state = self.ctx.state_ref();
        let mut state = state.write();
        let options = state.config_mut().options_mut();
        let mut settings = Settings::of(options);
        settings.automatic_views = is_on;
        options.extensions.insert(settings);
    }

    /// Views that would have answered the queries seen in the automatic mode, the best first.
    pub async fn suggest(&self) -> Vec<Suggestion> {
        automatic::suggestions(&self.registry, &self.ctx.state()).await
    }

    /// Allows views over a table of the host's own kind, whose rows change only if `files` do.
    ///
    /// A [`ParquetTable`](crate::ParquetTable), a `ListingTable` and a `MemTable` need no such call.
    pub fn watch(&self, table: &Arc<dyn TableProvider>, files: Vec<PathBuf>) {
        self.registry.watched.add(table, files);
    }

    async fn named(&self, name: &TableReference) -> Result<Arc<View>> {
        let table = self.ctx.table_provider(name.clone()).await.ok();
        let view = table.and_then(|table| Some(table.downcast_ref::<NamedView>()?.view.clone()));
        view.ok_or_else(|| plan_datafusion_err!("there is no materialized view named {name}"))
    }

    async fn define(
        &self,
        name: TableReference,
        query: &str,
        options: ViewOptions,
        if_taken: IfTaken,
    ) -> Result<()> {
        if options.kept && !options.pageable {
            return plan_err!(
                "a view that is neither discardable nor pageable would keep memory from queries: allow one"
            );
        }
        let replaced = match (self.ctx.table_exist(name.clone())?, if_taken) {
            (false, _) => None,
            (true, IfTaken::Skip) => return Ok(()),
            (true, IfTaken::Replace) if let Ok(view) = self.named(&name).await => Some(view),
            (true, _) => return plan_err!("there is a table or view named {name} already"),
        };
        let state = self.ctx.state();
        let defaults = &state.config_options().catalog;
        let full_name = name
            .clone()
            .resolve(&defaults.default_catalog, &defaults.default_schema);
        let definition = Definition::new(full_name.to_string(), query, &state)?;
        let table = self.materialize(&name, definition, options, &state).await?;
        self.register(name, table, replaced)
    }

    async fn materialize(
        &self,
        name: &TableReference,
        definition: Definition,
        options: ViewOptions,
        state: &SessionState,
    ) -> Result<NamedView> {
        let refusal = |cause| match cause {
            DataFusionError::Plan(reason) => {
                plan_datafusion_err!(
                    "{name} cannot be materialized, because {reason}: use CREATE VIEW"
                )
            }
            other => other,
        };
        let plan = named::plan_of(&definition, state).await?;
        let stored = Arc::new(StoredPlan::new(&plan).map_err(refusal)?);
        let mut fingerprinter = self.registry.fingerprinter(state);
        let fingerprint = fingerprinter
            .fingerprint(stored.tables())
            .await
            .map_err(refusal)?;
        let view = View::new(name.to_string(), Some(definition), options, stored);
        let table = NamedView::new(view.clone(), &plan)?;
        view.set_fingerprint(fingerprint);
        view.compute(&fingerprinter, &self.registry.runtime).await?;
        view.reset_backoff();
        Ok(table)
    }

    fn register(
        &self,
        name: TableReference,
        table: NamedView,
        replaced: Option<Arc<View>>,
    ) -> Result<()> {
        if let Some(replaced) = replaced {
            self.ctx.deregister_table(name.clone())?;
            self.registry.remove(&replaced);
        }
        self.registry.add_named(&table.view);
        self.ctx.register_table(name, Arc::new(table)).map(drop)
    }
}

impl fmt::Debug for Views {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Views").finish_non_exhaustive()
    }
}
