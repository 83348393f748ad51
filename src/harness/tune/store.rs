//! `tuning.toml` on disk. It is whole at every moment, and several tuners can add to it at once.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tilebake_build::internal::Tuning;

use super::comments;
use crate::files;

pub struct Store(pub PathBuf);

impl Store {
    /// Its entries, or none if there is no such file yet.
    pub fn read(&self) -> Result<Tuning> {
        if !self.0.exists() {
            return Ok(Tuning::default());
        }
        Ok(Tuning::read(&self.0, &self.0.display().to_string())?)
    }

    /// Replaces the entries for the same GPUs and problems, and keeps all others. Tells whether that
    /// has changed the file.
    pub fn add(&self, entries: Tuning) -> Result<bool> {
        self.update(|tuning| tuning.merge(entries))
    }

    /// The same for one entry, unless someone has changed that since the file held `before`.
    pub fn add_if_unchanged(&self, entry: Tuning, before: &Tuning) -> Result<bool> {
        self.update(|tuning| {
            let now = tuning.counterparts(&entry);
            if now.count() == 0 || now.to_toml() == before.counterparts(&entry).to_toml() {
                tuning.merge(entry);
            }
        })
    }

    fn update(&self, change: impl FnOnce(&mut Tuning)) -> Result<bool> {
        files::ensure_writable(&self.0)?;
        // On the folder, since the file itself is replaced. Not every file system can lock one.
        let folder = File::open(files::folder_of(&files::behind_links(&self.0)));
        let _lock = folder.inspect(|folder| _ = folder.lock());
        let mut tuning = self.read()?;
        let before = self.0.exists().then(|| tuning.to_toml());
        change(&mut tuning);
        let plain = tuning.to_toml();
        if before.as_ref() == Some(&plain) {
            return Ok(false);
        }
        let text = self.with_comments(plain, before.as_deref());
        self.ensure_readable(&text)
            .with_context(|| format!("cannot add to `{}`", self.0.display()))?;
        files::write(&self.0, text).map(|()| true)
    }

    /// `before` is the file's text as the tuner would write it.
    fn with_comments(&self, plain: String, before: Option<&str>) -> String {
        let written = files::read_text(&self.0).ok().filter(|text| Some(&**text) != before);
        let means_the_same =
            |text: &String| Tuning::from_toml(text, "").is_ok_and(|own| own.to_toml() == plain);
        let commented = written.map(|written| comments::carry_over(&written, &plain));
        commented.filter(means_the_same).unwrap_or(plain)
    }

    fn ensure_readable(&self, text: &str) -> Result<()> {
        ensure!(
            text.len() as u64 <= Tuning::MAX_MIB << 20,
            "it would have {:.1} MiB, and a build reads at most {}; keep a file for each GPU or manifest",
            text.len() as f64 / f64::from(1 << 20),
            Tuning::MAX_MIB
        );
        Tuning::from_toml(text, "its new text")?;
        Ok(())
    }
}
