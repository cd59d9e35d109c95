//! `scheduler` and `executor`: Ballista's own servers, configured for spillring.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::start_server;
use clap::Args;
use spillring::RuntimeBuilder;
use spillring_cli::{Error, Result, RuntimeArgs};
use tempfile::TempDir;

pub const DEFAULT_SCHEDULER: &str = "127.0.0.1:50050";
const HEARTBEAT_SECONDS: u64 = 2;

#[derive(Args, Debug)]
struct Listen {
    /// The address to listen on. Ballista has no authentication: keep it off open networks
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,

    /// The name by which other hosts reach this one [default: the address it listens on]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
}

impl Listen {
    /// As it is written before a port.
    fn bind_host(&self) -> String {
        match self.bind {
            IpAddr::V4(ip) => ip.to_string(),
            IpAddr::V6(ip) => format!("[{ip}]"),
        }
    }

    fn advertised_host(&self) -> Result<String> {
        match &self.advertise {
            Some(host) => Ok(host.clone()),
            None if self.bind.is_unspecified() => Err(Error::Usage(format!(
                "other hosts cannot reach {}: name this host with --advertise",
                self.bind
            ))),
            None => Ok(self.bind_host()),
        }
    }
}

#[derive(Args, Debug)]
pub struct SchedulerArgs {
    #[command(flatten)]
    listen: Listen,

    /// The port for clients and executors
    #[arg(long, default_value_t = 50050)]
    port: u16,

    /// An executor that is silent for this long is lost
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    #[arg(value_parser = clap::value_parser!(u64).range(2 * HEARTBEAT_SECONDS..))]
    executor_timeout: u64,

    /// Plan as Ballista does without spillring, for comparison
    #[arg(long)]
    stock: bool,
}

pub async fn scheduler(args: SchedulerArgs) -> Result<()> {
    let mut config = SchedulerConfig {
        bind_host: args.listen.bind_host(),
        external_host: args.listen.advertised_host()?,
        bind_port: args.port,
        executor_timeout_seconds: args.executor_timeout,
        no_executors_grace_period_seconds: args.executor_timeout,
        expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
        ..SchedulerConfig::default()
    };
    if !args.stock {
        spillring_ballista::configure_scheduler(&mut config);
    }
    let address = SocketAddr::new(args.listen.bind, args.port);
    let cluster = BallistaCluster::new_from_config(&config)
        .await
        .map_err(Error::failed)?;
    let served = start_server(cluster, address, Arc::new(config)).await;
    served.map_err(|cause| Error::Failed(format!("the scheduler at {address} stopped: {cause}")))
}

#[derive(Args, Debug)]
pub struct ExecutorArgs {
    /// The scheduler to work for
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_SCHEDULER)]
    scheduler: String,

    #[command(flatten)]
    listen: Listen,

    /// The port that serves shuffle data and results
    #[arg(long, default_value_t = 50051)]
    port: u16,

    /// The port that takes tasks from the scheduler
    #[arg(long, value_name = "PORT", default_value_t = 50052)]
    task_port: u16,

    /// Tasks that run at once [default: one a core]
    #[arg(long, value_name = "N")]
    slots: Option<NonZero<usize>>,

    /// Where Ballista keeps its shuffle files [default: a new folder in the hottest tier]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,

    /// Run as Ballista does without spillring, with no memory limit, for comparison
    #[arg(long)]
    stock: bool,

    #[command(flatten)]
    runtime: RuntimeArgs,
}

pub async fn executor(args: ExecutorArgs) -> Result<()> {
    let (host, port) = args.scheduler.rsplit_once(':').unwrap_or_default();
    let port = port.parse().map_err(|_| {
        Error::Usage(format!(
            "--scheduler wants HOST:PORT, and got `{}`",
            args.scheduler
        ))
    })?;
    let builder = args.runtime.builder()?;
    let runtime = builder.clone().build().map_err(Error::usage)?;
    let own_folder = args
        .work_dir
        .is_none()
        .then(|| scratch_folder(&builder))
        .transpose()?;
    let work_dir = args
        .work_dir
        .as_deref()
        .or(own_folder.as_ref().map(TempDir::path));
    let mut config = ExecutorProcessConfig {
        bind_host: args.listen.bind_host(),
        external_host: Some(args.listen.advertised_host()?),
        port: args.port,
        grpc_port: args.task_port,
        scheduler_host: host.to_owned(),
        scheduler_port: port,
        scheduler_connect_timeout_seconds: 60,
        executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
        vcores: args.slots.map_or(0, NonZero::get),
        work_dir: work_dir.map(|path| path.to_string_lossy().into_owned()),
        ..ExecutorProcessConfig::default()
    };
    if !args.stock {
        spillring_ballista::configure_executor(&mut config, &runtime)?;
    }
    let served = start_executor_process(Arc::new(config)).await;
    served.map_err(|cause| {
        Error::Failed(format!(
            "the executor for {} stopped: {cause}",
            args.scheduler
        ))
    })
}

/// A new folder in the hottest tier, which is removed when it is dropped.
pub fn scratch_folder(builder: &RuntimeBuilder) -> Result<TempDir> {
    let tiers = builder.tiers();
    let parent = tiers
        .iter()
        .flat_map(|tier| tier.folders())
        .next()
        .unwrap_or(".".as_ref());
    let made =
        std::path::absolute(parent).and_then(|parent| TempDir::with_prefix_in("ballista-", parent));
    made.map_err(|cause| {
        Error::Usage(format!(
            "cannot make a folder in {}: {cause}",
            parent.display()
        ))
    })
}
