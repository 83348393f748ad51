//! One text of each test, on an emulated GPU and on the CPU.

use std::iter::zip;
use std::panic::{self, AssertUnwindSafe};
use std::thread;

use tilebake::target::{AttentionInputs, Backend, Buffer, Error, Inputs, Lookup, Target};
use tilebake::{Csr, DType, Gpu, InPlace, Quantised, Weights, f16};
use tilebake_emulator::{Device, Model};

use crate::emulate;

#[tilebake::gemm_kernels(name = "linear", arch = ["sm80", "cpu"], dtype = "f32", layouts = "nt", tiles = 32x32x8, split = true)]
#[tilebake::gemm_kernels(
    name = "placed", arch = ["sm80", "cpu"], dtype = "f32", layouts = "nt", tiles = 32x32x8, indexed_rows = true,
    epilogue = |acc, bias: PerColumn, s: Scalar| (acc + bias) * s,
)]
#[tilebake::gemm_kernels(name = "experts", arch = ["sm80", "cpu"], dtype = "f32", tiles = 32x32x8, groups = 3)]
#[tilebake::routing_kernels(name = "router", arch = ["sm80", "cpu"], dtype = "f32", experts = 3, top_k = 1)]
#[tilebake::transform_kernels(name = "axpy", arch = ["sm80", "cpu"], dtype = "f32", expression = |a: Scalar, x, y| a * x + y)]
#[tilebake::attention_kernels(arch = ["sm80", "cpu"], dtype = "f16", heads = 1, head_dim = 16, algorithm = "decode")]
#[tilebake::lookup_kernels(arch = "sm80", dtype = "f16", weights = "q8_0")]
#[tilebake::spmv_kernels(arch = ["sm80", "cpu"], storage = "f32", compute = "f32")]
mod kernels {}

use kernels::{ATTENTION, AXPY, EXPERTS, LINEAR, PLACED, ROUTER, SPMV};

type Outcome = Result<(), Error>;

fn gpus() -> (Device, impl Fn() -> Target<Gpu>) {
    let (device, context) = emulate(Model::A100);
    (device, move || Target::new(kernels::SET.load(&context).unwrap()).unwrap())
}

/// Each function takes a way to make targets.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn on_a_gpu() {
                let (device, new) = super::gpus();
                super::$test(new).unwrap();
                assert_eq!(device.fault(), None);
            }

            #[test]
            fn on_the_cpu() {
                super::$test(|| super::Target::new(super::kernels::CPU_SET.load()).unwrap()).unwrap();
            }
        }
    )*};
}

on_both!(
    a_graph_has_its_own_hold_on_its_memory_and_reads_new_values,
    random_calls_on_slices_agree_with_the_host,
    a_product_takes_an_epilogue_and_a_table_of_rows,
    one_graph_serves_every_routing,
    a_lookup_and_a_sparse_product_run,
    attention_reads_its_length_from_a_buffer_and_reports_a_bad_one,
    wrong_calls_are_refused_alike_and_write_nothing,
    a_recording_refuses_what_it_cannot_repeat_and_always_ends,
);

fn a_graph_has_its_own_hold_on_its_memory_and_reads_new_values<B: Backend>(
    new: impl Fn() -> Target<B>,
) -> Outcome {
    let mut target = new();
    let (mut x, mut y) = (target.upload(&[1.0f32; 256])?, target.zeros::<f32>(2)?);
    let graph = {
        let weights = target.upload(&[[1.0f32; 256], [-2.0; 256]].concat())?;
        let mut between = target.zeros::<f32>(2)?;
        let unrelated = target.zeros::<f32>(8)?;
        target.record(|target| {
            drop(unrelated);
            // On a GPU, this one needs the workspace.
            let split =
                LINEAR.with_m(1).with_n(2).with_k(256).with_split(tilebake::Split::Parts(4));
            target.plan(split)?.run(target, &x, &weights, &mut between)?;
            target.plan(AXPY.with_len(2))?.run(target, (0.5, &between, InPlace(0)), &mut y)
        })?
    };
    assert_eq!(target.read(&y)?, [128.0, -256.0]);

    // They would take the place of whatever had been freed.
    let _others = [512, 2].map(|len| target.upload(&vec![f32::NAN; len]));
    target.write(&mut x, &[3.0; 128])?;
    let moved = thread::spawn(move || target.replay(&graph).and_then(|()| target.read(&y)));
    assert_eq!(moved.join().unwrap()?, [128.0 + 256.0, -256.0 - 512.0]);
    Ok(())
}

fn random_calls_on_slices_agree_with_the_host<B: Backend>(new: impl Fn() -> Target<B>) -> Outcome {
    let (mut target, mut random) = (new(), fastrand::Rng::with_seed(1));
    let mut host = Vec::from_iter((0..64).map(|_| f32::from(random.i8(-4..4))));
    let all = target.upload(&host)?;
    let mut graphs = Vec::new();
    for _ in 0..40 {
        let len = random.usize(..24);
        let [from, to] = [(); 2].map(|()| random.usize(..=64 - len));
        let (x, mut y) = (all.slice(from..from + len)?, all.slice(to..to + len)?);
        let axpy = target.plan(AXPY.with_len(len))?;
        let graph = target.record(|target| axpy.run(target, (-1, &x, InPlace(0)), &mut y));
        if from.abs_diff(to) < len {
            assert!(matches!(graph, Err(Error::Overlap)));
            continue;
        }
        graphs.push((graph?, [from, to, len]));
        let (graph, again) = &graphs[random.usize(..graphs.len())];
        target.replay(graph)?;
        for [from, to, len] in [[from, to, len], *again] {
            (0..len).for_each(|nth| host[to + nth] -= host[from + nth]);
        }
        assert_eq!(target.read(&all)?, host);
    }
    assert!((10..40).contains(&graphs.len()));
    Ok(())
}

fn a_product_takes_an_epilogue_and_a_table_of_rows<B: Backend>(
    new: impl Fn() -> Target<B>,
) -> Outcome {
    let mut target = new();
    let plan =
        target.plan(PLACED.with_m(4).with_n(2).with_k(1).with_indexed_rows(4).with_beta(1.0))?;
    let [a, b, bias, c] = [&[1.0f32, 2.0, 3.0, 4.0][..], &[1.0, 10.0], &[0.0, 0.5], &[100.0; 8]]
        .map(|values| target.upload(values).unwrap());
    let (rows, mut d) = (target.upload(&[3, -1, 0, 4])?, target.upload(&[7.0f32; 8])?);
    let inputs = Inputs::new(&a, &b).with("bias", &bias).with_scalar("s", 2.0).with_rows(&rows);
    plan.run_with(&mut target, inputs.with_c(&c), &mut d)?;
    assert_eq!(target.read(&d)?, [206.0, 261.0, 7.0, 7.0, 7.0, 7.0, 202.0, 221.0]);
    let short = rows.slice(..3)?;
    let refused = plan.run_with(&mut target, inputs.with_rows(&short), &mut d);
    assert!(matches!(refused, Err(Error::ShortBuffer { needed: 4, found: 3, .. })));
    Ok(())
}

fn one_graph_serves_every_routing<B: Backend>(new: impl Fn() -> Target<B>) -> Outcome {
    let mut target = new();
    let router = target.plan(ROUTER.with_shape(4, 1))?;
    let experts =
        target.plan(EXPERTS.with_m(4).with_n(1).with_k(1).with_gather(1).with_scatter(true))?;
    let (x, weights) =
        (target.upload(&[1.0f32, 2.0, 3.0, 4.0])?, target.upload(&[1.0f32, 10.0, 100.0])?);
    let [mut logits, mut results, mut sums] =
        [12, 4, 4].map(|len| target.zeros::<f32>(len).unwrap());
    let mut groups = router.groups(&mut target)?;
    let graph = target.record(|target| {
        router.route(target, &logits, &mut groups)?;
        experts.run_with(target, Inputs::new(&x, &weights).with_groups(&groups), &mut results)?;
        router.combine(target, &groups, &results, &mut sums)?;
        router.combine_into(target, &groups, &results, &mut sums)
    })?;
    for choices in [[2, 0, 1, 2], [1, 1, 1, 0]] {
        let one_hot = choices.map(|choice| [0, 1, 2].map(|expert| f32::from(expert == choice)));
        target.write(&mut logits, one_hot.as_flattened())?;
        target.replay(&graph)?;
        let expected = zip(1.., choices).map(|(x, choice)| 2.0 * x as f32 * 10f32.powi(choice));
        assert_eq!(target.read(&sums)?, Vec::from_iter(expected));
    }
    let fewer = target.plan(ROUTER.with_shape(2, 1))?.route(&mut target, &logits, &mut groups);
    assert!(matches!(fewer, Err(Error::WrongRouting { .. })));
    Ok(())
}

fn a_lookup_and_a_sparse_product_run<B: Backend>(new: impl Fn() -> Target<B>) -> Outcome {
    let mut target = new();
    let block = |code| [&f16::from_f32(0.5).to_le_bytes()[..], &[code; 32]].concat();
    let bytes = [block(2), block(6)].concat();
    let weights = target.pack(&Quantised::gguf(Weights::Q8_0, [2, 32], &bytes)?)?;
    let lookup = target.plan(Lookup::new(&weights, DType::F16))?;
    drop(weights);
    let (rows, mut output) = (target.upload(&[1, 2, -1, 0])?, target.upload(&[f16::NAN; 128])?);
    lookup.run(&mut target, &rows, &mut output)?;
    assert_eq!(
        target.read(&output)?,
        [3.0, 0.0, 0.0, 1.0].map(|x| [f16::from_f32(x); 32]).concat()
    );
    let refused = lookup.run(&mut target, &rows, &mut output.slice(1..)?);
    assert!(matches!(refused, Err(Error::ShortBuffer { needed: 128, found: 127, .. })));

    let matrix = Csr::new(2, 3, &[0, 2, 3], &[0, 2, 1], &[1.0, 0.5, 4.0])?;
    let (x, mut y) = (target.upload(&[1.0f32, 2.0, 4.0])?, target.zeros::<f32>(2)?);
    let spmv = target.plan_spmv(SPMV, &matrix)?;
    spmv.run(&mut target, &x, &mut y)?;
    assert_eq!(target.read(&y)?, [3.0, 8.0]);
    assert!(matches!(
        spmv.run(&mut target, &x.slice(1..)?, &mut y),
        Err(Error::ShortBuffer { .. })
    ));
    Ok(())
}

fn attention_reads_its_length_from_a_buffer_and_reports_a_bad_one<B: Backend>(
    new: impl Fn() -> Target<B>,
) -> Outcome {
    let mut target = new();
    let plan = target.plan(ATTENTION.with_batch(1, 1).with_max_keys(4))?;
    let values = target.upload(&[2.0, 4.0, 6.0, 8.0].map(|x| [f16::from_f32(x); 16]).concat())?;
    let [zeros, mut out] = [64, 16].map(|len| target.zeros::<f16>(len).unwrap());
    let mut length = target.upload(&[2])?;
    let inputs = AttentionInputs::new(&zeros, &zeros, &values).with_key_lengths(&length);
    let graph = target.record(|target| plan.run(target, inputs, &mut out))?;
    for (keys, mean) in [(4, Some(5.0)), (5, None), (1, Some(2.0))] {
        target.write(&mut length, &[keys])?;
        match (target.replay(&graph).and_then(|()| target.read(&out)), mean) {
            (Ok(found), Some(mean)) => assert_eq!(found, [f16::from_f32(mean); 16]),
            (found, _) => {
                assert!(mean.is_none() && matches!(found, Err(Error::Batch(_))), "{found:?}")
            }
        }
    }
    Ok(())
}

fn wrong_calls_are_refused_alike_and_write_nothing<B: Backend>(
    new: impl Fn() -> Target<B>,
) -> Outcome {
    let [mut target, mut other] = [new(), new()];
    let gemm = LINEAR.with_m(2).with_n(2).with_k(2);
    let (plan, foreign_plan) = (target.plan(gemm)?, other.plan(gemm)?);
    let (a, mut d) = (target.upload(&[1.0f32; 4])?, target.upload(&[7.0f32; 4])?);
    let (wide, foreign) = (target.zeros::<f64>(4)?, other.zeros::<f32>(4)?);
    let graph = other.record(|_| Outcome::Ok(()))?;
    other.replay(&graph)?;

    let target = &mut target;
    assert!(matches!(plan.run(target, &a, &wide, &mut d), Err(Error::WrongType { .. })));
    assert!(matches!(plan.run(target, &a.slice(1..)?, &a, &mut d), Err(Error::ShortBuffer { .. })));
    assert!(matches!(plan.run(target, &a, &d.slice(..)?, &mut d), Err(Error::Overlap)));
    assert!(matches!(plan.run(target, &a, &foreign, &mut d), Err(Error::Foreign)));
    assert!(matches!(foreign_plan.run(target, &a, &a, &mut d), Err(Error::Foreign)));
    assert!(matches!(target.replay(&graph), Err(Error::Foreign)));
    assert!(matches!(target.read(&foreign), Err(Error::Foreign)));
    assert!(matches!(
        target.write(&mut d, &[0.0; 5]),
        Err(Error::OutOfRange { end: 5, len: 4, .. })
    ));
    assert!(matches!(d.slice(5..), Err(Error::OutOfRange { .. })));
    assert!(matches!(d.slice(..=usize::MAX), Err(Error::OutOfRange { .. })));
    assert!(matches!(
        target.plan(AXPY.with_len(4))?.run(target, (1.0, &a), &mut d),
        Err(Error::ArgumentCount { .. })
    ));
    assert!(matches!(target.plan(gemm.with_dtype(DType::F64)), Err(Error::NoKernel(_))));
    for len in [usize::MAX, 1 << 58] {
        assert!(matches!(target.zeros::<f32>(len), Err(Error::OutOfMemory)));
    }
    assert_eq!(target.read(&d)?, [7.0; 4]);

    let empty: Buffer<f32> = target.upload(&[])?;
    assert_eq!(target.read(&empty)?, []);
    Ok(())
}

fn a_recording_refuses_what_it_cannot_repeat_and_always_ends<B: Backend>(
    new: impl Fn() -> Target<B>,
) -> Outcome {
    let mut target = new();
    let mut x = target.zeros::<f32>(1)?;
    let empty = target.record(|_| Outcome::Ok(()))?;
    let refused = target.record(|target| {
        let outcomes = [
            target.zeros::<f32>(1).map(drop),
            target.write(&mut x, &[1.0]),
            target.record(|_| Outcome::Ok(())).map(drop),
            target.replay(&empty),
        ];
        assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Recording { .. }))));
        target.read(&x).map(drop)
    });
    assert!(
        refused.unwrap_err().to_string().starts_with("cannot read while a graph is being recorded")
    );

    let unwind = |_: &mut Target<B>| -> Outcome { panic::resume_unwind(Box::new(())) };
    assert!(panic::catch_unwind(AssertUnwindSafe(|| target.record(unwind))).is_err());
    assert_eq!(target.read(&x)?, [0.0]);
    Ok(())
}

#[test]
fn a_replay_is_one_launch_of_a_graph_and_waits_for_nothing() -> Outcome {
    let (device, new) = gpus();
    let mut target = new();
    let (x, mut y) = (target.upload(&[1.0f32])?, target.zeros::<f32>(1)?);
    let axpy = target.plan(AXPY.with_len(1))?;
    let graph = target
        .record(|target| (0..5).try_for_each(|_| axpy.run(target, (1, &x, InPlace(0)), &mut y)))?;
    device.take_counters();
    target.replay(&graph)?;
    let counters = device.take_counters();
    assert_eq!([counters.graph_launches(), counters.launches()], [1, 5]);
    assert_eq!([counters.allocations(), counters.synchronizations()], [0, 0]);
    assert_eq!(target.read(&y)?, [10.0]);
    Ok(())
}
