//! Turns the files, folders and URLs that a user named into a list of inputs, each with its run.

use std::borrow::Cow;
use std::cell::Cell;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use foldhash::{HashMap, HashSet};

use super::names;
use crate::lake;
use crate::store::{Fingerprint, Kind, Location, escaped};

/// An input that was not converted, and why.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Failure {
    pub source: String,
    pub error: String,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}: {}", self.source, self.error)
    }
}

pub struct Input {
    pub location: Location,
    pub fingerprint: Fingerprint,
    /// It was named itself or has a trace's suffix, so it fails if it is no trace.
    pub must_be_trace: bool,
}

impl Input {
    pub fn file_name(&self) -> Cow<'_, str> {
        file_name(&self.location.path)
    }
}

fn file_name(path: &Path) -> Cow<'_, str> {
    escaped(path.file_name().unwrap_or_default())
}

pub struct Found {
    pub root: Location,
    /// Sorted by path.
    pub inputs: Vec<Input>,
    /// The files and hidden folders that were passed over for their names.
    pub passed_over: usize,
    /// What was named and is not there, and folders that cannot be listed.
    pub unreachable: Vec<Failure>,
}

impl Found {
    /// The input's path from the root, with `/` between parts.
    pub fn relative_path<'a>(&self, input: &'a Input) -> Cow<'a, str> {
        escaped(input.location.path.strip_prefix(&self.root.path).unwrap_or(&input.location.path).as_os_str())
    }

    /// The input's folder from the root, or the root's own name.
    pub fn run(&self, input: &Input) -> String {
        if let Some((folder, _)) = self.relative_path(input).rsplit_once('/') {
            return folder.to_owned();
        }
        let bucket = || self.root.store.origin().rsplit_once('/').map_or("root", |(_, bucket)| bucket);
        self.root.path.file_name().map_or_else(|| bucket().to_owned(), |name| escaped(name).into_owned())
    }
}

/// Walks what was named. The files of `lake`, and of any other lake on the way, are left out.
pub fn find(named: &[impl AsRef<Path>], root: Option<&Path>, lake: Option<&Location>) -> Result<Found> {
    let named: Vec<Location> = named.iter().map(Location::parse).collect::<Result<_>>()?;
    let Some(first) = named.first() else { bail!("no input was named") };
    let mut found = Found { root: first.clone(), inputs: Vec::new(), passed_over: 0, unreachable: Vec::new() };
    let mut folders = Vec::new();
    let mut any_reached = false;
    for location in &named {
        let kind = location.store.stat(&location.path);
        let is_folder = matches!(kind, Ok(Some(Kind::Folder)));
        folders
            .push(location.at(location.path.ancestors().nth(usize::from(!is_folder)).unwrap_or(Path::new("/")).into()));
        let reached = match kind {
            Ok(Some(Kind::Folder)) => walk(location, lake, &mut found),
            Ok(Some(Kind::File(fingerprint))) => {
                found.inputs.push(Input { location: location.clone(), fingerprint, must_be_trace: true });
                Ok(())
            }
            Ok(None) => Err(std::io::Error::other("no such file or folder")),
            Err(error) => Err(error),
        };
        match reached {
            Ok(()) => any_reached = true,
            Err(error) => found.unreachable.push(Failure { source: location.to_string(), error: error.to_string() }),
        }
    }
    ensure!(any_reached, "{}", found.unreachable.iter().map(Failure::to_string).collect::<Vec<_>>().join("\n"));
    found.root = choose_root(root, &folders)?;
    fn order(input: &Input) -> (&str, &std::ffi::OsStr) {
        (input.location.store.origin(), input.location.path.as_os_str())
    }
    found.inputs.sort_unstable_by(|a, b| order(a).cmp(&order(b)).then(b.must_be_trace.cmp(&a.must_be_trace)));
    found.inputs.dedup_by(|a, b| order(a) == order(b));
    Ok(found)
}

fn choose_root(given: Option<&Path>, folders: &[Location]) -> Result<Location> {
    if let Some(given) = given {
        let root = Location::parse(given)?;
        if let Some(outside) = folders.iter().find(|f| !f.same_store(&root) || !f.path.starts_with(&root.path)) {
            bail!("{outside} is not under --root {root}");
        }
        return Ok(root);
    }
    let mut root = folders[0].clone();
    for folder in folders {
        while !folder.path.starts_with(&root.path) && root.path.pop() {}
    }
    Ok(root)
}

fn walk(folder: &Location, lake: Option<&Location>, found: &mut Found) -> std::io::Result<()> {
    let own_lake = lake.filter(|lake| lake.same_store(folder)).map(|lake| lake.path.as_path());
    let hidden_folders = Cell::new(0);
    let skip = |path: &Path| {
        let name = file_name(path);
        hidden_folders.set(hidden_folders.get() + usize::from(name.starts_with('.')));
        name.starts_with('.') || (path.parent() == own_lake && lake::is_own_name(&name))
    };
    let mut files: Vec<(PathBuf, Fingerprint)> = Vec::new();
    folder.store.walk(&folder.path, &skip, &mut |path, fingerprint| match fingerprint {
        Ok(fingerprint) => files.push((path, fingerprint)),
        Err(error) => {
            found
                .unreachable
                .push(Failure { source: folder.at(path).to_string(), error: format!("cannot be listed: {error}") });
        }
    })?;
    leave_out_lakes(&mut files, own_lake);
    let all = files.len();
    leave_out_twins(&mut files);
    files.retain(|(path, _)| !names::is_hidden_or_temporary(&file_name(path)));
    found.passed_over += all - files.len() + hidden_folders.get();
    found.inputs.extend(files.into_iter().map(|(path, fingerprint)| Input {
        must_be_trace: names::has_trace_suffix(&file_name(&path)),
        location: folder.at(path),
        fingerprint,
    }));
    Ok(())
}

fn leave_out_lakes(files: &mut Vec<(PathBuf, Fingerprint)>, own_lake: Option<&Path>) {
    let manifests = files.iter().filter(|(path, _)| path.ends_with(lake::MANIFEST));
    let mut lakes: HashSet<PathBuf> = manifests.filter_map(|(path, _)| Some(path.parent()?.to_owned())).collect();
    if lakes.is_empty() {
        return;
    }
    lakes.extend(own_lake.map(Path::to_owned));
    let is_own =
        |path: &Path| path.parent().is_some_and(|root| lakes.contains(root)) && lake::is_own_name(&file_name(path));
    files.retain(|(path, _)| !path.ancestors().any(is_own));
}

/// JAX and TensorFlow write each profile twice, and the JSON is the poorer copy.
fn leave_out_twins(files: &mut Vec<(PathBuf, Fingerprint)>) {
    let mut xplanes: HashMap<PathBuf, HashSet<String>> = HashMap::default();
    for (path, _) in files.iter() {
        let name = file_name(path);
        if let (plain, Some(folder)) = (names::without_compression(&name), path.parent())
            && plain.ends_with(".xplane.pb")
        {
            xplanes.entry(folder.to_owned()).or_default().insert(plain.to_owned());
        }
    }
    files.retain(|(path, _)| {
        let Some(beside) = path.parent().and_then(|folder| xplanes.get(folder)) else { return true };
        let name = file_name(path);
        name != "perfetto_trace.json.gz" && !names::xplane_twin(&name).is_some_and(|twin| beside.contains(&twin))
    });
}
