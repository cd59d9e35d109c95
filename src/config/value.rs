//! The types of the file's values. Each is parsed from text, so quotes make no difference.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};

use super::{
    quantity,
    suggest::{advice, normalize},
};
use crate::{host::available_memory, tier::Compression};
use spillring_io::{Backend, DeviceKind};

/// A smaller size is of no use, and is most likely a number whose unit was left out.
const FEWEST_BYTES: u64 = 64 << 10;

/// Declares a wrapper that serde reads as a string and passes through a parser.
macro_rules! value_type {
    ($(#[$doc:meta])* $name:ident$(<const $most:ident: u64>)?($inner:ty), $parse:expr) => {
        $(#[$doc])*
        pub(super) struct $name$(<const $most: u64>)?(pub(super) $inner);

        impl<'de $(, const $most: u64)?> Deserialize<'de> for $name$(<$most>)? {
            fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
                let parse: fn(&str) -> Result<$inner, String> = $parse;
                match String::deserialize(source)?.trim() {
                    "" => Err(D::Error::custom("it cannot be empty")),
                    text => parse(text).map(Self).map_err(D::Error::custom),
                }
            }
        }
    };
}

value_type!(Text(String), |text| Ok(text.into()));
value_type!(Size(u64), |text| enough_bytes(quantity::size(text, None)?));
value_type!(Rate(u64), |text| enough_bytes(quantity::rate(text)?));
value_type!(Time(Duration), |text| nonzero(quantity::duration(text)?));
value_type!(
    /// A size that may be a percentage of the memory that the process may use.
    MemorySize(usize),
    |text| {
        let bytes = enough_bytes(quantity::size(text, Some(available_memory))?)?;
        Ok(usize::try_from(bytes).unwrap_or(usize::MAX))
    }
);
value_type!(
    /// A whole number from 1 to `MOST`.
    Count<const MOST: u64>(u64),
    |text| match text.replace('_', "").parse::<u128>() {
        Ok(count) if count > MOST.into() => Err(format!("it can be at most {MOST}, the limit for this key")),
        Ok(count) => nonzero(count as u64),
        Err(_) => Err("expected a whole number above zero".into()),
    }
);
value_type!(Switch(bool), |text| match normalize(text).as_str() {
    "true" | "yes" | "on" | "1" => Ok(true),
    "false" | "no" | "off" | "0" => Ok(false),
    _ => Err("expected true or false".into()),
});
value_type!(BackendChoice(Backend), |text| choose(text, &BACKENDS));
value_type!(KindChoice(DeviceKind), |text| choose(text, &KINDS));
value_type!(CompressionChoice(Compression), |text| choose(
    text,
    &COMPRESSIONS
));

const BACKENDS: [(&str, Backend); 5] = [
    ("auto", Backend::Auto),
    ("uring", Backend::Uring),
    ("io_uring", Backend::Uring),
    ("tokio-uring", Backend::TokioUring),
    ("threads", Backend::Threads),
];
const KINDS: [(&str, DeviceKind); 3] = [
    ("ssd", DeviceKind::Ssd),
    ("nvme", DeviceKind::Ssd),
    ("hdd", DeviceKind::Hdd),
];
const COMPRESSIONS: [(&str, Compression); 4] = [
    ("auto", Compression::Auto),
    ("none", Compression::None),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];

fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices
        .iter()
        .find(|(name, _)| normalize(name) == normalize(text));
    let names = || Vec::from_iter(choices.iter().map(|&(name, _)| name));
    chosen
        .map(|&(_, value)| value)
        .ok_or_else(|| advice(text, &names()))
}

fn nonzero<T: Default + PartialEq>(value: T) -> Result<T, String> {
    let value = Some(value).filter(|value| *value != T::default());
    value.ok_or_else(|| "it cannot be zero; leave the key out for its default".into())
}

fn enough_bytes(bytes: u64) -> Result<u64, String> {
    match nonzero(bytes)? {
        ..FEWEST_BYTES => Err(format!(
            "that is only {bytes} bytes: add a unit, such as MiB"
        )),
        _ => Ok(bytes),
    }
}
