//! Signals, closed pipes, and a terminal, which util-linux's `script` provides.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::sandbox::{Ran, Sandbox};

const ENDLESS: &str = "select rank() over (order by -value) from range(1000000000000)";
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    for format in ["table", "csv", "jsonl", "arrow"] {
        let sandbox = Sandbox::new();
        let mut command = sandbox.sql_command(
            &format!("--format {format}"),
            "select * from range(1000000000000)",
        );
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(child.stdout.take().unwrap())
            .fill_buf()
            .unwrap();
        Ran::from(child.wait_with_output().unwrap()).ok();
    }
}

fn wait_until_spilling(child: &mut Child) {
    let start = Instant::now();
    let is_spill = |path: &std::path::Path| {
        fs::read_link(path).is_ok_and(|target| target.to_string_lossy().contains("/overflow/"))
            && fs::metadata(path).is_ok_and(|file| file.len() > 1 << 20)
    };
    while !fs::read_dir(format!("/proc/{}/fd", child.id()))
        .unwrap()
        .flatten()
        .any(|fd| is_spill(&fd.path()))
    {
        if start.elapsed() > PATIENCE {
            child.kill().unwrap();
            panic!("the query never spilled");
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_signal_stops_a_spilling_query_and_leaves_nothing() {
    for (signal, status) in [
        (Signal::INT, Some(130)),
        (Signal::TERM, Some(143)),
        (Signal::KILL, None),
    ] {
        let sandbox = Sandbox::new();
        let flags = "-m 8MiB --spill-dir overflow -o out.parquet --trace trace.json";
        let mut child = sandbox.sql_command(flags, ENDLESS).spawn().unwrap();
        wait_until_spilling(&mut child);
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), status);
        assert_eq!(sandbox.files(), [""; 0]);
    }
}

struct Terminal {
    child: Child,
    chunks: mpsc::Receiver<Vec<u8>>,
    unread: String,
}

impl Terminal {
    fn open(sandbox: &Sandbox, arguments: &str) -> Self {
        // The limit ends an endless query that a failed test has left behind.
        let line = format!("ulimit -t 200; stty cols 120 rows 40; exec \"$SPILLRING\" {arguments}");
        let mut command = sandbox.program("script");
        command
            .args(["-qec", &line, "/dev/null"])
            .env("TERM", "xterm")
            .env("SHELL", "/bin/sh");
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("util-linux's `script`");
        let (sender, chunks) = mpsc::channel();
        let mut screen = child.stdout.take().unwrap();
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(len @ 1..) = screen.read(&mut chunk) {
                let _ = sender.send(chunk[..len].to_vec());
            }
        });
        Self {
            child,
            chunks,
            unread: String::new(),
        }
    }

    #[track_caller]
    fn expect(&mut self, text: &str) -> &mut Self {
        let deadline = Instant::now() + PATIENCE;
        while !self.unread.contains(text) {
            let chunk = self.chunks.recv_timeout(deadline - Instant::now());
            let chunk = chunk.unwrap_or_else(|_| panic!("no {text:?} in {:?}", self.unread));
            self.unread.push_str(&String::from_utf8_lossy(&chunk));
        }
        self.unread = self.unread.split_once(text).unwrap().1.to_owned();
        self
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(keys.as_bytes())
            .unwrap();
        self
    }

    fn status(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
    }
}

#[test]
fn the_prompt_outlives_errors_and_ctrl_c_and_remembers_its_history() {
    const PROMPT: &str = "spillring> ";
    let sandbox = Sandbox::new();
    let mut first = Terminal::open(&sandbox, "sql -m 8MiB");
    first
        .expect(PROMPT)
        .press("select nope;\r")
        .expect("error:");
    first
        .expect(PROMPT)
        .press(&format!("{ENDLESS};\r"))
        .expect("| memory ")
        .expect("| spill ");
    first.press("\x03").expect("interrupted");
    first
        .expect(PROMPT)
        .press("select length('a;\r")
        .expect("... ")
        .press("') * 111;\r")
        .expect(" 333 |");
    assert_eq!(
        first
            .expect("1 row in")
            .expect(PROMPT)
            .press("\x04")
            .status(),
        Some(0)
    );

    let mut second = Terminal::open(&sandbox, "sql");
    second
        .expect(PROMPT)
        .press("\x1b[A")
        .expect("111")
        .press("\r")
        .expect(" 333 |");
    assert_eq!(second.expect(PROMPT).press("quit\r").status(), Some(0));
}

#[test]
fn a_terminal_gets_a_short_table_and_no_binary_format() {
    let sandbox = Sandbox::new();
    let mut table = Terminal::open(
        &sandbox,
        "sql \"select lpad('', 500, 'x') s from range(5000)\"",
    );
    assert_eq!(
        table.expect("x… |").expect("100 of 5000 rows").status(),
        Some(0)
    );
    let mut binary = Terminal::open(&sandbox, "sql --format arrow 'select 1'");
    assert_eq!(binary.expect("not for a terminal").status(), Some(2));
}
