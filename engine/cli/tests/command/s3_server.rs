//! An S3-compatible server on loopback, over a folder of a sandbox. It records requests, and can fail them.

use std::process::Command;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::RANGE;
use hyper::service::{Service, service_fn};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use parking_lot::Mutex;
use s3s::auth::SimpleAuth;
use s3s::service::{S3Service, S3ServiceBuilder};
use tokio::net::TcpListener;

use crate::sandbox::{Ran, Sandbox};

const KEY_ID: &str = "test-key";
const SECRET: &str = "test-secret";

/// What the server does with a request.
pub enum Answer {
    Serve,
    IgnoreRange,
    Status(u16),
    HangUp,
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub uri: String,
    pub range_bytes: Option<u64>,
}

type Policy = Box<dyn FnMut(&Seen) -> Answer + Send>;

pub struct S3Server {
    /// The buckets are the folders in its folder `s3`. There is one named `bucket`.
    pub sandbox: Sandbox,
    pub endpoint: String,
    state: Arc<Mutex<(Vec<Seen>, Policy)>>,
    _runtime: tokio::runtime::Runtime,
}

impl S3Server {
    /// One that checks signatures.
    pub fn private() -> Self {
        Self::start(true)
    }

    /// One that anybody may read, like a web server.
    pub fn public() -> Self {
        Self::start(false)
    }

    fn start(checks_signatures: bool) -> Self {
        let sandbox = Sandbox::new();
        std::fs::create_dir_all(sandbox.path("s3/bucket")).unwrap();
        let mut service =
            S3ServiceBuilder::new(s3s_fs::FileSystem::new(sandbox.path("s3")).unwrap());
        if checks_signatures {
            service.set_auth(SimpleAuth::from_single(KEY_ID, SECRET));
        }
        let service = service.build();
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new((
            Vec::new(),
            Box::new(|_: &Seen| Answer::Serve) as Policy,
        )));
        let shared = state.clone();
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (service, state) = (service.clone(), shared.clone());
                let handler =
                    service_fn(move |request| answer(service.clone(), state.clone(), request));
                socket.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    let server = Builder::new(TokioExecutor::new());
                    _ = server.serve_connection(TokioIo::new(socket), handler).await;
                });
            }
        });
        Self {
            sandbox,
            endpoint,
            state,
            _runtime: runtime,
        }
    }

    pub fn set_policy(&self, policy: impl FnMut(&Seen) -> Answer + Send + 'static) {
        self.state.lock().1 = Box::new(policy);
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Seen> {
        std::mem::take(&mut self.state.lock().0)
    }

    /// `spillring sql` with this server's endpoint and credentials, and nothing from the environment
    /// that could lead it to another host.
    pub fn sql_command(&self, flags: &str, sql: &str) -> Command {
        let mut command = self.sandbox.sql_command(flags, sql);
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if upper.starts_with("AWS_") || upper.ends_with("_PROXY") {
                command.env_remove(name);
            }
        }
        command
            .env("AWS_ENDPOINT_URL", &self.endpoint)
            .env("AWS_ACCESS_KEY_ID", KEY_ID)
            .env("AWS_SECRET_ACCESS_KEY", SECRET);
        command
    }

    pub fn sql(&self, flags: &str, sql: &str) -> Ran {
        self.sql_command(flags, sql).output().unwrap().into()
    }
}

async fn answer(
    service: S3Service,
    state: Arc<Mutex<(Vec<Seen>, Policy)>>,
    mut request: Request<Incoming>,
) -> Result<s3s::HttpResponse, &'static str> {
    let range_bytes = request.headers().get(RANGE).and_then(|range| {
        let (first, last) = range
            .to_str()
            .ok()?
            .strip_prefix("bytes=")?
            .split_once('-')?;
        Some(last.parse::<u64>().ok()? + 1 - first.parse::<u64>().ok()?)
    });
    let seen = Seen {
        method: request.method().to_string(),
        uri: request.uri().to_string(),
        range_bytes,
    };
    let answer = {
        let (requests, policy) = &mut *state.lock();
        requests.push(seen.clone());
        policy(&seen)
    };
    match answer {
        Answer::Serve => {}
        Answer::IgnoreRange => _ = request.headers_mut().remove(RANGE),
        Answer::Status(status) => {
            return Ok(Response::builder()
                .status(status)
                .body(s3s::Body::empty())
                .unwrap());
        }
        Answer::HangUp => return Err("the test hangs up"),
    }
    let response = Service::call(&service, request).await;
    response.map_err(|_| "the server failed")
}
