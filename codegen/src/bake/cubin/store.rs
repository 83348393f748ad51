//! A folder of cubins, in which only what has changed is assembled again.
//!
//! Each cubin lies beside the PTX that it came from, whose first line names the assembler. A cubin
//! is removed before that file changes and appears whole, so a build can be killed at any point.

use std::collections::HashSet;
use std::num::NonZero;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, fs, io, thread};

use tilebake_dispatch::Arch;

use super::Ptxas;
use crate::Error;

pub(super) struct Job<'a> {
    pub(super) name: &'a str,
    pub(super) target: Arch,
    pub(super) ptx: &'a str,
}

/// The name of a kernel's files.
pub(super) fn stem(name: &str, target: Arch) -> String {
    format!("{name}.{target}")
}

/// Leaves the cubins of `jobs` in `folder`, and no others.
pub(super) fn update(folder: &Path, ptxas: &Ptxas, mut jobs: Vec<Job<'_>>) -> Result<(), Error> {
    keep_only(folder, &jobs).map_err(|cause| cannot_write(folder, &cause))?;
    // The longest first, so that the threads finish together.
    jobs.sort_by_key(|job| usize::MAX - job.ptx.len());
    let next = AtomicUsize::new(0);
    let work = || {
        while let Some(job) = jobs.get(next.fetch_add(1, Relaxed)) {
            job.run(folder, ptxas).inspect_err(|_| next.store(jobs.len(), Relaxed))?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let others: Vec<_> = (1..threads().min(jobs.len())).map(|_| scope.spawn(work)).collect();
        let own = work();
        let joined = others.into_iter().map(|other| other.join());
        joined.fold(own, |first, other| {
            first.and(other.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}

/// As many as Cargo was told to use.
fn threads() -> usize {
    let jobs = env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok());
    jobs.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZero::get)
}

fn keep_only(folder: &Path, jobs: &[Job<'_>]) -> io::Result<()> {
    let wanted: HashSet<_> = jobs.iter().map(|job| stem(job.name, job.target)).collect();
    fs::create_dir_all(folder)?;
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if !wanted.contains(&*path.file_stem().unwrap_or_default().to_string_lossy()) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

impl Job<'_> {
    fn run(&self, folder: &Path, ptxas: &Ptxas) -> Result<(), Error> {
        let stem = stem(self.name, self.target);
        let [ptx, part, cubin] = ["ptx", "part", "cubin"].map(|kind| format!("{stem}.{kind}"));
        let (source, cubin) = (folder.join(&ptx), folder.join(cubin));
        let text = format!("// For ptxas {}\n{}", ptxas.version(), self.ptx);
        if cubin.exists() {
            if fs::read(&source).is_ok_and(|earlier| earlier == text.as_bytes()) {
                return Ok(());
            }
            fs::remove_file(&cubin).map_err(|cause| cannot_write(&cubin, &cause))?;
        }
        fs::write(&source, text).map_err(|cause| cannot_write(&source, &cause))?;
        ptxas.run(folder, &ptx, self.target, &part)?;
        fs::rename(folder.join(part), &cubin).map_err(|cause| cannot_write(&cubin, &cause))
    }
}

fn cannot_write(path: &Path, cause: &io::Error) -> Error {
    Error(format!("cannot write `{}`: {cause}", path.display()))
}
