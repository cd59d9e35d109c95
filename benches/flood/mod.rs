//! A written file on the hottest tier, and clients that keep it busy.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use spillring::{Runtime, RuntimeBuilder, TierKind};
use spillring_io::*;

pub type Outcome<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

pub const FILE_BYTES: u64 = 256 << 20;
pub const BLOCK_BYTES: usize = 256 << 10;

/// The folder and kind of the first tier in `SPILLRING_CONFIG`, or of the default one.
pub fn hottest_tier() -> Outcome<(PathBuf, DeviceKind)> {
    let builder = match std::env::var_os("SPILLRING_CONFIG") {
        Some(file) => RuntimeBuilder::from_config_file(file)?,
        None => Runtime::builder(),
    };
    let tier = &builder.tiers()[0];
    let folder = tier.folders().next().ok_or("the tier has no folder")?;
    std::fs::create_dir_all(folder)?;
    let kind = if tier.kind() == TierKind::Hdd {
        DeviceKind::Hdd
    } else {
        DeviceKind::Ssd
    };
    Ok((folder.to_owned(), kind))
}

/// A file full of noise, since unwritten space is read without the device.
pub fn written_file(device: &Device, folder: &std::path::Path) -> Outcome<File> {
    let volume = device.open_volume(VolumeOptions::new(folder))?;
    if let Some(reason) = volume.buffered_reason() {
        return Err(format!("{} does not do direct IO: {reason}", folder.display()).into());
    }
    let file = volume.create_file()?;
    file.preallocate(0, FILE_BYTES)?;
    let (client, mut chunk) = (Client::new(), AlignedBuf::zeroed(8 << 20));
    fastrand::fill(&mut chunk);
    for offset in (0..FILE_BYTES).step_by(chunk.len()) {
        let result;
        (result, chunk) =
            futures::executor::block_on(client.run(Request::write(&file, offset, chunk)));
        result?;
    }
    Ok(file)
}

pub trait Buffer: AsRef<[u8]> + AsMut<[u8]> + Send + 'static {}

impl<B: AsRef<[u8]> + AsMut<[u8]> + Send + 'static> Buffer for B {}

pub fn unregistered(count: usize, len: usize) -> Vec<AlignedBuf> {
    (0..count).map(|_| AlignedBuf::zeroed(len)).collect()
}

/// Keeps `depth` requests outstanding: spill writes if that is the class, or else reads.
#[derive(Clone)]
pub struct Stream {
    pub client: Client,
    pub class: Class,
    pub len: usize,
    pub depth: usize,
    /// The block that each successive request goes to, before it is wrapped into the file.
    pub block: fn(u64) -> u64,
}

struct Running {
    stream: Stream,
    file: File,
    submitted: AtomicU64,
    completed: AtomicU64,
    stopped: AtomicBool,
}

/// Runs the streams for as long as `meanwhile` takes, and returns each one's requests per second.
pub fn flood<B: Buffer>(
    file: &File,
    streams: &[Stream],
    allocate: impl Fn(usize, usize) -> Vec<B>,
    meanwhile: impl FnOnce() -> Outcome,
) -> Outcome<Vec<f64>> {
    let mut buffers = Vec::from_iter(
        streams
            .iter()
            .map(|stream| allocate(stream.depth, stream.len)),
    );
    buffers
        .iter_mut()
        .flatten()
        .for_each(|buffer| fastrand::fill(buffer.as_mut()));
    let running = Vec::from_iter(streams.iter().cloned().map(|stream| {
        let (submitted, completed, stopped) = Default::default();
        Arc::new(Running {
            stream,
            file: file.clone(),
            submitted,
            completed,
            stopped,
        })
    }));
    let (ended, ends) = mpsc::channel();
    for (stream, buffers) in running.iter().zip(buffers) {
        buffers
            .into_iter()
            .for_each(|buffer| submit(Arc::clone(stream), buffer, ended.clone()));
    }
    drop(ended);
    let completed = || {
        Vec::from_iter(
            running
                .iter()
                .map(|stream| stream.completed.load(Ordering::Relaxed)),
        )
    };
    let (start, before) = (Instant::now(), completed());
    let outcome = meanwhile();
    let (seconds, after) = (start.elapsed().as_secs_f64(), completed());
    running
        .iter()
        .for_each(|stream| stream.stopped.store(true, Ordering::Relaxed));
    ends.into_iter().collect::<Result<()>>()?;
    outcome?;
    Ok(after
        .iter()
        .zip(before)
        .map(|(after, before)| (after - before) as f64 / seconds)
        .collect())
}

/// Each completion submits the next request, so a flood needs no thread.
fn submit(running: Arc<Running>, buffer: impl Buffer, ended: mpsc::Sender<Result<()>>) {
    let Stream {
        client,
        class,
        len,
        block,
        ..
    } = running.stream.clone();
    let offset = block(running.submitted.fetch_add(1, Ordering::Relaxed))
        % (FILE_BYTES / len as u64)
        * len as u64;
    let request = match class {
        Class::SpillWrite => Request::write(&running.file, offset, buffer),
        _ => Request::read(&running.file, offset, buffer).with_class(class),
    };
    client.submit_with(request, move |result, buffer| {
        if result.is_err() || running.stopped.load(Ordering::Relaxed) {
            let _ = ended.send(result);
        } else {
            running.completed.fetch_add(1, Ordering::Relaxed);
            submit(running, buffer, ended);
        }
    });
}

pub fn median(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Rounds a figure for the line of JSON.
pub fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}
