//! Times the layers against candle's own on the CPU, and prints a table for each part that the
//! arguments name: `linear`, `quantised`, `attention` and `block`. With none, it runs them all.
//!
//! ```sh
//! RAYON_NUM_THREADS=2 RUSTFLAGS="-C target-cpu=native" cargo bench
//! ```

mod attention;
mod block;
mod products;
mod race;

use candle_core::{Device, Result, bail};

type Part = (&'static str, fn() -> Result<()>);

// Inside `with_context`, candle's operations need not hand their work to another thread first.
const PARTS: [Part; 4] = [
    ("linear", || Device::Cpu.with_context(products::linear)),
    ("quantised", || Device::Cpu.with_context(products::quantised)),
    ("attention", || Device::Cpu.with_context(attention::run)),
    ("block", block::run),
];

fn main() -> Result<()> {
    let names: Vec<_> = std::env::args().skip(1).filter(|name| name != "--bench").collect();
    if let Some(name) = names.iter().find(|&name| PARTS.iter().all(|(own, _)| own != name)) {
        bail!("there is no part `{name}`; choose among {:?}", PARTS.map(|(name, _)| name));
    }
    println!("{} threads; median microseconds for a call", candle_core::utils::get_num_threads());
    let mut parts =
        PARTS.iter().filter(|(own, _)| names.is_empty() || names.iter().any(|name| name == own));
    parts.try_for_each(|(_, run)| run())
}
