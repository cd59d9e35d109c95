//! What the runtime's benchmarks share.

/// The middle of `samples`, which interference from other work moves less than their mean.
pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The tiers of the file in `SPILLRING_CONFIG`, or else a temporary one.
pub fn builder() -> spillring::Result<spillring::RuntimeBuilder> {
    match std::env::var_os("SPILLRING_CONFIG") {
        Some(file) => spillring::RuntimeBuilder::from_config_file(file),
        None => Ok(spillring::Runtime::builder()),
    }
}
