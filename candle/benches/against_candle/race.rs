//! Checking that contenders agree, and timing them in turns.

use std::hint::black_box;
use std::time::{Duration, Instant};

use candle_core::{DType, Device, Result, Tensor, bail};

const ROUNDS: usize = 9;
/// A turn repeats its call for at least this long.
const TURN: Duration = Duration::from_millis(15);
/// Long enough for the last contender's threads to stop spinning.
const REST: Duration = Duration::from_millis(2);
/// Of the norm of a result. It catches another operation, and allows for a softmax in f16.
const TOLERANCE: f32 = 0.1;

/// It is given the number of its call, by which it can step through several layers.
pub type Contender<'a> = &'a dyn Fn(usize) -> Result<Tensor>;

/// Numbers from -1 to 1, the same in every run.
pub fn random(dims: &[usize], dtype: DType) -> Result<Tensor> {
    let len = dims.iter().product();
    let mut rng = fastrand::Rng::with_seed(len as u64);
    let values = (0..len).map(|_| 2.0 * rng.f32() - 1.0).collect();
    Tensor::from_vec(values, dims, &Device::Cpu)?.to_dtype(dtype)
}

pub fn heading(columns: &[&str]) {
    println!("\n| {} | Spread |\n|{}", columns.join(" | "), "---|".repeat(columns.len() + 1));
}

/// Prints a row with each contender's median, and the widest range between quartiles among them.
/// `warm_up` calls come first, since candle packs a quantised layer in its first.
pub fn race(label: &str, warm_up: usize, contenders: &[Contender<'_>]) -> Result<()> {
    let first = contenders[0](0)?.to_dtype(DType::F32)?;
    let norm = |x: &Tensor| x.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
    for contender in contenders {
        let difference = norm(&(contender(0)?.to_dtype(DType::F32)? - &first)?)? / norm(&first)?;
        if difference.is_nan() || difference > TOLERANCE {
            bail!("{label}: the results differ by {difference}");
        }
        (1..warm_up).try_for_each(|call| contender(call).map(drop))?;
    }

    let mut turns = vec![(0, Vec::new()); contenders.len()];
    for _ in 0..ROUNDS {
        for (contender, (call, micros)) in contenders.iter().zip(&mut turns) {
            std::thread::sleep(REST);
            let (start, first_call) = (Instant::now(), *call);
            while start.elapsed() < TURN {
                black_box(contender(*call)?);
                *call += 1;
            }
            micros.push(start.elapsed().as_secs_f64() * 1e6 / (*call - first_call) as f64);
        }
    }

    let mut spread = 0f64;
    print!("| {label} |");
    for (_, mut micros) in turns {
        micros.sort_by(f64::total_cmp);
        let [low, median, high] = [1, 2, 3].map(|quartile| micros[ROUNDS * quartile / 4]);
        spread = spread.max((high - low) / median);
        print!(" {median:.0} |");
    }
    println!(" {:.0}% |", 100.0 * spread);
    Ok(())
}
