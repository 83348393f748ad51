//! A progress bar on a terminal, and nothing in a pipe.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressIterator, ProgressStyle};

/// Output with a bar below it. The bar goes to stderr, and only if that is a terminal.
pub struct Progress<'a, W> {
    out: &'a mut W,
    bar: ProgressBar,
    /// Held back until it is whole, since the bar is redrawn after each write.
    line: Vec<u8>,
}

impl<'a, W: Write> Progress<'a, W> {
    pub fn new(out: &'a mut W) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}, {elapsed}");
        let bar = ProgressBar::no_length()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self { out, bar, line: Vec::new() }
    }

    /// Moves the bar along as the items are taken.
    pub fn counting<I>(&self, items: I) -> impl Iterator<Item = I::Item> + use<I, W>
    where
        I: IntoIterator<IntoIter: ExactSizeIterator>,
    {
        let items = items.into_iter();
        self.bar.set_length(items.len() as u64);
        items.progress_with(self.bar.clone())
    }

    pub fn finish(self) -> &'a mut W {
        self.bar.finish_and_clear();
        self.out
    }
}

impl<W: Write> Write for Progress<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.line.extend_from_slice(bytes);
        if bytes.ends_with(b"\n") {
            self.flush()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let line = std::mem::take(&mut self.line);
        self.bar.suspend(|| self.out.write_all(&line))
    }
}
