//! `tilebake spmv`.

mod summary;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use cudarc::driver::{CudaStream, DeviceRepr};
use tilebake::{DType, Element, Spmv, SpmvAlgorithm, SpmvPlan};
use tilebake_host::reference::number::round;
use tilebake_host::reference::spmv::expected;
use tilebake_host::sparse::Matrix;

use self::summary::Summary;
use crate::harness::bench::Bench;
use crate::ops::spmv;
use crate::target::{DeviceName, Scale, Target};
use crate::{files, matrices, stock};

/// Multiplies a Matrix Market matrix by a vector, checks the result, and on a GPU times it
#[derive(Args)]
pub(super) struct SpmvCommand {
    /// The matrix, plain or gzipped, of at most 2^28 rows and columns; - is standard input
    #[arg(value_name = "FILE.mtx")]
    file: PathBuf,
    /// The type of its values on the device: f16, bf16, f32 or f64 [default: that of --compute]
    #[arg(long, value_name = "TYPE", value_parser = |name: &str| one_of(Spmv::STORAGE_TYPES, name))]
    storage: Option<DType>,
    /// The type of x, y and the sums: f32 or f64 [default: f64, or f32 if --storage is narrower]
    #[arg(long, value_name = "TYPE", value_parser = |name: &str| one_of(Spmv::COMPUTE_TYPES, name))]
    compute: Option<DType>,
    /// auto, scalar, vector, packed or balanced
    #[arg(long, default_value = "auto", value_parser = algorithm)]
    // Spelt out, or clap would take the option to be optional and not its value.
    algorithm: std::option::Option<SpmvAlgorithm>,
    /// Take a kernel that gives each row this many lanes: 1, 2, 4, 8, 16 or 32
    #[arg(long)]
    lanes: Option<u32>,
    /// A matrix of one column or row [default: x[j] = (j mod 7) - 3, with j from 0]
    #[arg(long, value_name = "FILE.mtx")]
    x: Option<PathBuf>,
    /// Where to write y
    #[arg(long, value_name = "FILE.mtx")]
    out: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn one_of(dtypes: &[DType], name: &str) -> Result<DType> {
    let names = Vec::from_iter(dtypes.iter().map(|dtype| dtype.name())).join(", ");
    DType::from_name(name).filter(|dtype| dtypes.contains(dtype)).context(format!("use {names}"))
}

fn algorithm(name: &str) -> Result<Option<SpmvAlgorithm>> {
    let mut all = SpmvAlgorithm::ALL.iter().copied();
    let found = all.find(|algorithm| algorithm.name().eq_ignore_ascii_case(name));
    let is_known = found.is_some() || name.eq_ignore_ascii_case("auto");
    ensure!(is_known, "use auto, scalar, vector, packed or balanced");
    Ok(found)
}

impl SpmvCommand {
    pub(super) fn run(self, device: Option<DeviceName>, out: &mut impl Write) -> Result<()> {
        let spmv = self.spmv()?;
        self.check_files()?;
        // Opening it may start the command afresh, which must find standard input unread.
        let target = Target::open(device)?;
        let matrix = Arc::new(matrices::read(&self.file)?);
        let x = self.x(&matrix, spmv.compute())?;
        let stream = target.context.new_stream()?;
        let plan = matrix.plan(&stock::SET.load(&target.context)?, spmv, &stream)?;
        let y = if spmv.compute() == DType::F64 {
            multiply(&plan, &stream, &x)?
        } else {
            multiply(&plan, &stream, &Vec::from_iter(x.iter().map(|&x| x as f32)))?
        };

        let bound = plan.error_bound(greatest(&x), 0.0);
        let error = largest_error(&plan, &y, &expected(&matrix, 1.0, &x, 0.0, &[]), bound)?;
        let is_timed = !target.is_emulated() && matrix.rows > 0;
        let timing = is_timed.then(|| {
            spmv::time(&Bench::new(&target, Scale::Full)?, Arc::clone(&matrix), &plan, &x)
        });
        if let Some(path) = &self.out {
            matrices::write_vector(path, &y)?;
        }
        let (file, timing) = (&self.file, timing.transpose()?);
        let summary = Summary::new(file, &matrix, &target, &plan, &y, [error, bound], timing)?;
        if self.json {
            return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&summary)?)?);
        }
        Ok(write!(out, "{summary}")?)
    }

    fn spmv(&self) -> Result<Spmv> {
        let is_narrow = self.storage.is_some_and(|storage| storage != DType::F64);
        let compute = self.compute.unwrap_or(if is_narrow { DType::F32 } else { DType::F64 });
        let spmv = Spmv::new(self.storage.unwrap_or(compute), compute);
        let spmv = self.algorithm.map_or(spmv, |algorithm| spmv.with_algorithm(algorithm));
        let Some(lanes) = self.lanes else { return Ok(spmv) };
        // Of all algorithms, this has the most choices.
        match self.algorithm.unwrap_or(SpmvAlgorithm::Packed).lanes() {
            [] => bail!("the balanced kernel gives no lanes to a row; leave out --lanes"),
            choices if !choices.contains(&lanes) => bail!("--lanes must be one of {choices:?}"),
            _ => Ok(spmv.with_lanes(lanes)),
        }
    }

    /// As the device holds it.
    fn x(&self, matrix: &Matrix, compute: DType) -> Result<Vec<f64>> {
        let Some(path) = &self.x else {
            return Ok((0..matrix.columns).map(|column| (column % 7) as f64 - 3.0).collect());
        };
        let (vector, len) = (matrices::read(path)?, matrix.columns);
        let (rows, columns) = (vector.rows, vector.columns);
        ensure!(
            [(len, 1), (1, len)].contains(&(rows, columns)),
            "x must be {len} by 1, and `{}` is {rows} by {columns}",
            path.display()
        );
        let mut x = vec![0.0; len];
        for row in 0..rows {
            vector.row(row).for_each(|(column, value)| x[row + column] = round(compute, value));
        }
        ensure!(greatest(&x).is_finite(), "x overflows {compute}; use --compute f64");
        Ok(x)
    }

    fn check_files(&self) -> Result<()> {
        let inputs = || self.x.iter().chain([&self.file]);
        ensure!(
            inputs().filter(|path| matrices::is_stdin(path)).count() < 2,
            "standard input can hold the matrix or x, but not both"
        );
        let Some(path) = &self.out else { return Ok(()) };
        ensure!(path != "-", "--out takes a file, since standard output has the summary");
        ensure!(
            !inputs().any(|input| files::is_same(input, path)),
            "cannot write `{}`: it is an input",
            path.display()
        );
        files::ensure_writable(path)
    }
}

fn greatest(values: &[f64]) -> f64 {
    values.iter().map(|value| value.abs()).fold(0.0, f64::max)
}

fn multiply<T: Element + DeviceRepr + Into<f64> + From<f32>>(
    plan: &SpmvPlan,
    stream: &Arc<CudaStream>,
    x: &[T],
) -> Result<Vec<f64>> {
    // The driver allocates no buffer of 0 bytes, so each has an element to spare.
    let (rows, unread) = (plan.pattern().rows(), T::from(f32::NAN));
    let x = stream.clone_htod(&[x, &[unread]].concat())?;
    let mut y = stream.clone_htod(&vec![unread; rows + 1])?;
    plan.run(stream, &mut plan.workspace(stream)?, &x, &mut y)?;
    let y = stream.clone_dtoh(&y)?;
    stream.synchronize()?;
    Ok(y.into_iter().take(rows).map(T::into).collect())
}

fn largest_error(plan: &SpmvPlan, y: &[f64], expected: &[f64], bound: f64) -> Result<f64> {
    let (kernel, mut largest) = (plan.kernel(), 0.0);
    for (row, (found, expected)) in y.iter().zip(expected).enumerate() {
        let error = (found - expected).abs();
        if bound.is_infinite() && !error.is_finite() {
            let wider = if kernel.compute() == DType::F64 { "" } else { "use --compute f64, or " };
            bail!(
                "the sum of row {} overflows {}; {wider}scale the matrix",
                row + 1,
                kernel.compute()
            );
        }
        ensure!(
            error <= bound,
            "{} gives {found:e} in row {}, and the host {expected:e}; the bound is {bound:e}",
            kernel.name(),
            row + 1
        );
        largest = error.max(largest);
    }
    Ok(largest)
}
