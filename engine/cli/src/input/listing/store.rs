//! Lists the objects of a bucket by the rules for a local folder, or finds the one at an HTTP URL.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use spillring_datafusion::remote::{Object, block_on, io_error};

use super::names::{self, GLOB_OPTIONS, Role, TABLE_LOGS};
use crate::input::file::{InputFile, cannot_open};
use crate::{Error, Result, remote};

type Store = Arc<dyn ObjectStore>;

pub(super) enum Found {
    /// In order of name.
    Objects(Vec<InputFile>),
    Download(Download),
}

/// A file on a server that does not serve ranges.
pub(in crate::input) struct Download {
    pub(in crate::input) name: String,
    store: Store,
    key: Key,
}

impl Download {
    pub(in crate::input) fn write_to(&self, copy: &mut File) -> io::Result<()> {
        let (store, key, mut copy) = (self.store.clone(), self.key.clone(), copy.try_clone()?);
        let failure = |cause| io_error(&cause);
        block_on(async move {
            let mut body = store.get(&key).await.map_err(failure)?.into_stream();
            while let Some(bytes) = body.try_next().await.map_err(failure)? {
                copy.write_all(&bytes)?;
            }
            Ok(())
        })
    }
}

pub(super) fn list(url: &str, all_files: bool, passed_over: &mut Vec<PathBuf>) -> Result<Found> {
    if !remote::is_s3(url) {
        return find_on_server(url);
    }
    // The keys below the folders that come before any wildcard are listed.
    let parts: Vec<_> = url.trim_end_matches('/').split('/').collect();
    if parts
        .get(2)
        .is_none_or(|bucket| bucket.is_empty() || names::is_glob(bucket))
    {
        return Err(Error::Usage(format!("bad URL {url}: it names no bucket")));
    }
    let literal = parts.iter().take_while(|part| !names::is_glob(part));
    let prefix_url = parts[..literal.count()].join("/");
    let (store, prefix) = remote::locate(&prefix_url)?;
    let bucket = parts[..3].join("/");
    let name_of = |object: &ObjectMeta| format!("{bucket}/{}", object.location);
    let failure = |cause| cannot_open(url.as_ref(), io_error(&cause));

    let listed = objects_below(&store, &prefix, usize::MAX);
    let is_one_key = prefix_url == url && parts.len() > 3;
    let mut objects = match listed {
        Ok(objects) if !objects.is_empty() || !is_one_key => objects,
        Err(cause) if !is_one_key => return Err(failure(cause)),
        // Reading one object needs no right to list.
        _ => {
            let asked = store.clone();
            let meta = block_on(async move { asked.head(&prefix).await }).map_err(failure)?;
            let file = InputFile::remote(Object::new(store, meta), url);
            return Ok(Found::Objects(vec![file]));
        }
    };
    objects.sort_by(|a, b| Path::new(a.location.as_ref()).cmp(b.location.as_ref().as_ref()));

    let pattern = glob::Pattern::new(&parts.join("/"))
        .map_err(|cause| Error::Usage(format!("bad glob {url}: {cause}")))?;
    let mut files = Vec::new();
    for object in &objects {
        let name = name_of(object);
        match role_under(&pattern, name.as_ref()) {
            Some(Role::Data) => {
                files.push(InputFile::remote(
                    Object::new(store.clone(), object.clone()),
                    &name,
                ));
            }
            // Consoles mark a folder with an empty object.
            Some(Role::Unknown) if object.size > 0 => passed_over.push(name.into()),
            _ => {}
        }
    }
    if !all_files {
        let nearby = objects.into_iter().chain(logs_above(&store, &prefix));
        refuse_table_formats(nearby.map(|object| name_of(&object)), &files)?;
    }
    Ok(Found::Objects(files))
}

fn objects_below(
    store: &Store,
    prefix: &Key,
    most: usize,
) -> object_store::Result<Vec<ObjectMeta>> {
    block_on(store.list(Some(prefix)).take(most).try_collect())
}

/// What the object `name` is to a table, if `pattern` matches it or a folder that it lies in.
fn role_under(pattern: &glob::Pattern, name: &Path) -> Option<Role> {
    for path in name.ancestors() {
        if pattern.matches_path_with(path, GLOB_OPTIONS) {
            let is_literal = !names::is_glob(pattern.as_str());
            if !is_literal && names::is_hidden_from_glob(path, pattern.as_str().as_ref()) {
                return None;
            }
            return Some(if path == name {
                Role::Data
            } else {
                names::role(name)
            });
        }
        if names::is_bookkeeping(path) {
            return None;
        }
    }
    None
}

/// Some entries of the logs that lie beside the folders above `prefix`, as far as they may be listed.
fn logs_above(store: &Store, prefix: &Key) -> Vec<ObjectMeta> {
    let parts: Vec<_> = prefix.parts().collect();
    let folders = (0..parts.len()).map(|len| Key::from_iter(parts[..len].iter().cloned()));
    let logs = folders.flat_map(|folder| TABLE_LOGS.map(|(log, _)| folder.clone().join(log)));
    let first_entries = |log: Key| store.list(Some(&log)).take(100).try_collect::<Vec<_>>();
    let listed = block_on(futures::future::join_all(logs.map(first_entries)));
    listed.into_iter().flatten().flatten().collect()
}

fn refuse_table_formats(nearby: impl Iterator<Item = String>, files: &[InputFile]) -> Result<()> {
    let mut checked = String::new();
    for entry in nearby {
        for (log, kind) in TABLE_LOGS {
            let Some((folder, _)) = entry.split_once(&format!("/{log}/")) else {
                continue;
            };
            if folder == checked || !names::is_log_entry(log, entry.as_ref()) {
                continue;
            }
            let log = Path::new(folder).join(log);
            let is_data = |name: &Path| name.starts_with(folder) && !name.starts_with(&log);
            if files.iter().any(|file| is_data(file.name())) {
                return Err(names::table_format_error(folder.as_ref(), kind));
            }
            folder.clone_into(&mut checked);
        }
    }
    Ok(())
}

/// Asks for the first byte, since a signed URL allows no HEAD request.
fn find_on_server(url: &str) -> Result<Found> {
    let ((store, key), name) = (remote::locate(url)?, remote::without_secrets(url));
    let (asked, asked_key) = (store.clone(), key.clone());
    let options = GetOptions::new().with_range(Some(0..1));
    match block_on(async move { Ok(asked.get_opts(&asked_key, options).await?.meta) }) {
        Ok(meta) => {
            let file = InputFile::remote(Object::new(store, meta), &name);
            Ok(Found::Objects(vec![file]))
        }
        Err(object_store::Error::NotSupported { .. }) => {
            Ok(Found::Download(Download { name, store, key }))
        }
        Err(cause) => Err(cannot_open(name.as_ref(), io_error(&cause))),
    }
}
