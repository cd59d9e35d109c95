//! A scheduler and two executors, each with two slots and 64 MiB.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::{COMMAND, folder};

pub struct Cluster {
    address: String,
    scheduler: Child,
    pub executors: Vec<Child>,
    folder: TempDir,
}

impl Cluster {
    pub fn start(flags: &[&str]) -> Self {
        let listeners = [(); 5].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port().to_string());
        let (address, folder) = (format!("127.0.0.1:{}", ports[0]), folder());
        let member = |arguments: &[&str]| {
            let mut command = Command::new(COMMAND);
            command
                .args(arguments)
                .args(flags)
                .arg("--until-input-ends");
            command
                .current_dir(&folder)
                .stdin(Stdio::piped())
                .spawn()
                .unwrap()
        };
        let executor = |(index, ports): (usize, &[String])| {
            let (spill, work) = (format!("spill-{index}"), format!("work-{index}"));
            std::fs::create_dir(folder.path().join(&spill)).unwrap();
            let place = [
                "executor",
                "--scheduler",
                &address,
                "--port",
                &ports[0],
                "--task-port",
                &ports[1],
            ];
            let size = [
                "--slots",
                "2",
                "-m",
                "64MiB",
                "--spill-dir",
                &spill,
                "--work-dir",
                &work,
            ];
            member(&[place.as_slice(), &size].concat())
        };
        let scheduler = member(&["scheduler", "--port", &ports[0], "--executor-timeout", "15"]);
        let executors = ports[1..].chunks(2).enumerate().map(executor).collect();
        let cluster = Self {
            address,
            scheduler,
            executors,
            folder,
        };
        wait_until("the servers listen", || {
            ports
                .iter()
                .all(|port| TcpStream::connect(format!("127.0.0.1:{port}")).is_ok())
        });
        cluster
    }

    /// The command that runs `sql` with `table` as `t`, and prints CSV.
    pub fn sql(&self, table: &Path, sql: &str) -> Command {
        let mut command = Command::new(COMMAND);
        command.args(["sql", "--scheduler", &self.address, "--format", "csv", sql]);
        command.arg("-t").arg(format!("t={}", table.display()));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn spill_folder(&self, executor: usize) -> PathBuf {
        self.folder.path().join(format!("spill-{executor}"))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for child in self.executors.iter_mut().chain([&mut self.scheduler]) {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(
            start.elapsed() < Duration::from_secs(900),
            "gave up waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}
