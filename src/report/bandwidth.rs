//! The table of SpMV and transforms.

use std::fmt::{self, Formatter};

use super::markdown::{figure, header, origins, row, text, time};
use super::{Report, Results};

impl Report {
    pub(super) fn bandwidth(&self, f: &mut Formatter<'_>, results: &Results) -> fmt::Result {
        writeln!(f, "\n## SpMV and transforms on {}\n", text(&results.name))?;
        let timed = results.others.iter().filter(|row| row.time_us.is_some());
        origins(f, timed.map(|row| [&row.gpu, &row.driver, &row.peer]))?;
        let columns = ["Benchmark", "Kernel", "Time, us", "Peer, us", "Speedup", "GFLOP/s", "GB/s"];
        header(f, &[&columns[..], &["Of a copy", "Of an even matrix"]].concat())?;
        let benchmarks = &self.benchmarks[self.shapes.len()..];
        let current = benchmarks.iter().filter_map(|benchmark| results.current(&**benchmark));
        let mut missing = benchmarks.len();
        for timed in current {
            missing -= 1;
            let cells = [
                format!("{} {}", timed.suite, timed.name),
                timed.kernel.clone(),
                time(timed.time_us, timed.spread, &timed.note),
                time(timed.peer_us, timed.peer_spread, &timed.note),
                figure(timed.speedup, 2),
                figure(timed.gflops, 0),
                figure(timed.gb_per_s, 0),
                figure(timed.copy_share, 2),
                figure(timed.even_share, 2),
            ];
            row(f, &cells)?;
        }
        if missing > 0 {
            let all = benchmarks.len();
            writeln!(
                f,
                "\n{missing} of {all} benchmarks have no timing of the kernel that runs them now."
            )?;
        }
        Ok(())
    }
}
