//! `local`: a cluster of child processes on loopback, for the length of one script.

use std::net::{Ipv4Addr, TcpListener};
use std::num::NonZero;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use clap::Args;
use spillring_cli::{Error, Result};

use crate::query::Query;
use crate::serve::scratch_folder;

const POLL: Duration = Duration::from_millis(50);

#[derive(Args, Debug)]
pub struct LocalArgs {
    /// Executor processes. The memory limit is that of each [default limit: an equal part of half the memory]
    #[arg(long, value_name = "N", default_value = "2")]
    executors: NonZero<usize>,

    /// Tasks that each executor runs at once
    #[arg(long, value_name = "N", default_value = "2")]
    slots: NonZero<usize>,

    #[command(flatten)]
    query: Query,
}

/// A child process, which ends with this value or with our process.
struct Member(Child);

impl Member {
    fn start(role: &str, configure: impl FnOnce(&mut Command) -> &mut Command) -> Result<Self> {
        let failed = |cause| Error::Failed(format!("cannot start the {role}: {cause}"));
        let mut command = Command::new(std::env::current_exe().map_err(failed)?);
        command
            .args([role, "--until-input-ends"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null());
        configure(&mut command).spawn().map(Self).map_err(failed)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub async fn run(args: LocalArgs) -> Result<()> {
    let builder = args.query.runtime.builder()?;
    builder.clone().build().map_err(Error::usage)?;
    let mut flags = args.query.runtime.to_flags();
    if !flags
        .iter()
        .any(|flag| flag == "--memory-limit" || flag == "--config")
    {
        flags.extend([
            "--memory-limit".into(),
            format!("{}B", builder.limit_bytes() / args.executors).into(),
        ]);
    }
    let scratch = scratch_folder(&builder)?;

    let ports = free_ports(1 + 2 * args.executors.get())?;
    let address = format!("{}:{}", Ipv4Addr::LOCALHOST, ports[0]);
    let mut members = vec![Member::start("scheduler", |command| {
        command.args(["--port", &ports[0]])
    })?];
    for pair in ports[1..].chunks(2) {
        members.push(Member::start("executor", |command| {
            command.args([
                "--scheduler",
                &address,
                "--port",
                &pair[0],
                "--task-port",
                &pair[1],
            ]);
            command
                .args(["--slots", &args.slots.to_string()])
                .args(&flags);
            command.arg("--work-dir").arg(scratch.path().join(&pair[0]))
        })?);
    }

    let work = async {
        while tokio::net::TcpStream::connect(&address).await.is_err() {
            tokio::time::sleep(POLL).await;
        }
        args.query.run_on(&address).await
    };
    tokio::select! {
        outcome = work => outcome,
        error = first_exit(&mut members) => Err(error),
    }
}

async fn first_exit(members: &mut [Member]) -> Error {
    loop {
        if let Some(status) = members
            .iter_mut()
            .find_map(|member| member.0.try_wait().ok()?)
        {
            return Error::Failed(format!(
                "a process of the local cluster ended early ({status})"
            ));
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Ballista's servers bind their own sockets, so these are released again for them to take.
fn free_ports(count: usize) -> Result<Vec<String>> {
    let bind = |_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let port = |listener: &TcpListener| Ok(listener.local_addr()?.port().to_string());
    let listeners: std::io::Result<Vec<_>> = (0..count).map(bind).collect();
    let ports = listeners.and_then(|listeners| listeners.iter().map(port).collect());
    ports.map_err(|cause| Error::Failed(format!("cannot find a free port: {cause}")))
}
