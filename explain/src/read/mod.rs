//! Finding trace files and visiting their spans.

#[cfg(feature = "parquet")]
mod parquet;
mod records;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use deepspan_core::data::{SpanRef, Spans, TraceId};
use deepspan_core::text::printable;
use foldhash::HashSet;

const MAX_WARNINGS: usize = 20;
const MAX_DIRECTORY_DEPTH: usize = 8;

/// How far a pass over the files has come.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// What the pass is for, such as `reading`.
    pub activity: &'static str,
    /// So far in this pass, over all files.
    pub bytes_read: u64,
    /// The size of all files when the source was opened.
    pub bytes_in_all: u64,
}

/// Part of a file, as a reader hands it over.
struct Piece {
    /// An error here loses only this piece.
    spans: Result<Spans>,
    /// How much of the file has been read.
    position: u64,
}

type Pieces<'a> = Box<dyn Iterator<Item = Piece> + 'a>;

/// Output of the `file` and `parquet` exporters.
pub struct Source<'a> {
    files: Vec<(PathBuf, u64)>,
    progress: Box<dyn FnMut(Progress) + 'a>,
    warnings: BTreeSet<String>,
    damaged_files: usize,
}

impl<'a> Source<'a> {
    /// `paths` are files, or directories that are searched for them.
    pub fn open(paths: &[PathBuf], progress: impl FnMut(Progress) + 'a) -> Result<Self> {
        let mut files = Vec::new();
        for path in paths {
            let before = files.len();
            list(path, 0, &mut files).with_context(|| format!("cannot read {}", shown(path)))?;
            ensure!(files.len() > before, "{} holds no trace files", shown(path));
        }
        files.sort();
        files.dedup();
        Ok(Self {
            files,
            progress: Box::new(progress),
            warnings: BTreeSet::new(),
            damaged_files: 0,
        })
    }

    /// How many files were found.
    pub fn files(&self) -> usize {
        self.files.len()
    }

    /// What could not be read.
    pub fn warnings(&self) -> Vec<String> {
        let more = self.damaged_files.saturating_sub(MAX_WARNINGS);
        let more = (more > 0).then(|| format!("{more} more files could not be read in full"));
        self.warnings.iter().cloned().chain(more).collect()
    }

    /// Visits every span; with `only`, it may leave out those of other traces. Damage becomes a
    /// warning, unless there is nothing else.
    pub(crate) fn scan(
        &mut self,
        activity: &'static str,
        only: Option<&HashSet<TraceId>>,
        visit: &mut dyn FnMut(SpanRef<'_>) -> Result<()>,
    ) -> Result<()> {
        let bytes_in_all = self.files.iter().map(|(_, length)| length).sum();
        let (mut bytes_before, mut any_read) = (0, false);
        (self.warnings, self.damaged_files) = (BTreeSet::new(), 0);
        for (path, length) in &self.files {
            let mut faults = None;
            for Piece { spans, position } in pieces(path, *length, only) {
                match spans {
                    Ok(spans) => {
                        any_read = true;
                        spans.iter().try_for_each(&mut *visit)?;
                    }
                    Err(error) => faults.get_or_insert((error, 0)).1 += 1,
                }
                let bytes_read = bytes_before + position.min(*length);
                (self.progress)(Progress { activity, bytes_read, bytes_in_all });
            }
            bytes_before += length;
            let Some((first, count)) = faults else { continue };
            self.damaged_files += 1;
            if self.damaged_files <= MAX_WARNINGS {
                let more = if count > 1 { format!(" (and {} more)", count - 1) } else { "".into() };
                let warning = format!("{}: {first:#}{more}", path.display());
                self.warnings.insert(printable(&warning).into());
            }
        }
        if !any_read && self.damaged_files > 0 {
            bail!("no traces could be read:\n  {}", self.warnings().join("\n  "));
        }
        Ok(())
    }
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into()
}

fn list(path: &Path, depth: usize, files: &mut Vec<(PathBuf, u64)>) -> Result<()> {
    let metadata = match fs::metadata(path) {
        // Retention removed it a moment ago.
        Err(error) if depth > 0 && error.kind() == io::ErrorKind::NotFound => return Ok(()),
        metadata => metadata?,
    };
    if metadata.is_file() {
        files.push((path.into(), metadata.len()));
    } else if !metadata.is_dir() {
        ensure!(depth > 0, "it is read twice, so it must be a regular file or a directory");
    } else if depth < MAX_DIRECTORY_DEPTH {
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let name = entry.file_name();
            let name = name.to_string_lossy();
            // Files that are still being written are hidden, and reports often sit beside traces.
            let is_other = name.starts_with('.') || name.ends_with(".html");
            // A link to a directory could lead to the same files again.
            let is_linked_directory = entry.file_type()?.is_symlink() && entry.path().is_dir();
            if !is_other && !is_linked_directory {
                list(&entry.path(), depth + 1, files)?;
            }
        }
    }
    Ok(())
}

/// The first `length` bytes only, so that every pass sees the same part of a growing file.
fn pieces<'a>(path: &Path, length: u64, only: Option<&'a HashSet<TraceId>>) -> Pieces<'a> {
    let open = || -> Result<Pieces<'a>> {
        let mut file = File::open(path)?;
        let mut magic = Vec::new();
        (&file).take(4).read_to_end(&mut magic)?;
        file.rewind()?;
        if magic == b"PAR1" {
            parquet::read(file, length, only)
        } else {
            records::read(file, length, &magic)
        }
    };
    open()
        .unwrap_or_else(|error| Box::new(std::iter::once(Piece { spans: Err(error), position: 0 })))
}

#[cfg(not(feature = "parquet"))]
mod parquet {
    use super::*;

    pub fn read(_: File, _: u64, _: Option<&HashSet<TraceId>>) -> Result<Pieces<'_>> {
        bail!("this deepspan was built without the `parquet` feature")
    }
}
