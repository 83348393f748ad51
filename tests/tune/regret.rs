//! The report on sweeps whose timings are made up, in a scratch folder.

use std::fs;

use clap::Parser;
use tempfile::TempDir;
use tilebake::{Device, Gemm};
use tilebake_build::internal::{Candidate, KernelSet};
use tilebake_cli::commands::Cli;
use tilebake_cli::harness::tune::log::Log;
use tilebake_cli::harness::tune::{DeviceInfo, Problem};
use tilebake_cli::measurements::Origin;
use tilebake_dispatch::internal::{Constants, Workload, estimate_launch};

/// A checkout with a sweep of eight shapes, each contender of which took the time that `time` says.
fn checkout(time: impl Fn(&Workload, &Candidate<Gemm>) -> f64) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("benchmarks")).unwrap();
    for (name, text) in [
        ("benchmarks/shapes.csv", include_str!("../../benchmarks/shapes.csv")),
        ("benchmarks/targets.toml", include_str!("../../benchmarks/targets.toml")),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let shapes: Vec<_> =
        (1..=8).map(|step| format!("'{}x{}x2048'", 64 << (step % 4), 512 * step)).collect();
    let manifest = format!(
        "arch = 'sm80'\n[[gemm]]\ntiles = ['128x128x32', '64x64x64']\nshapes = [{}]",
        shapes.join(", ")
    );
    let set = KernelSet::from_toml(&manifest, "").unwrap();
    let sweep = set.declared::<Gemm>();
    let info = DeviceInfo::new(
        Origin { folder: "a100".into(), gpu: "Made-up".into(), driver: "0".into() },
        Device::A100,
    );
    for workload in sweep.workloads() {
        let contenders = sweep.candidates(Device::A100, workload, 24).unwrap();
        let mut log = Log::new(&info, workload, &contenders);
        for (trial, contender) in log.contenders.iter_mut().zip(&contenders) {
            trial.times_us = vec![time(&workload, contender)];
        }
        log.write(
            &Problem::new::<Gemm>(workload, None)
                .log_path(&log, &folder.path().join("measurements"))
                .unwrap(),
        )
        .unwrap();
    }
    folder
}

fn report(folder: &TempDir, flags: &[&str]) -> anyhow::Result<String> {
    let (mut out, root) = (Vec::new(), folder.path().to_str().unwrap());
    Cli::parse_from([&["tilebake", "report", "--root", root], flags].concat()).run(&mut out)?;
    Ok(String::from_utf8(out)?)
}

/// The cells of the row that starts so.
fn row<'a>(text: &'a str, start: &str) -> Vec<&'a str> {
    let line = text.lines().find_map(|line| line.strip_prefix(start));
    line.unwrap_or_else(|| panic!("{text}")).split('|').map(str::trim).collect()
}

#[test]
fn regret_is_the_pick_s_share_of_the_best_speed() {
    for (declared_us, share, state) in [(10.0, "80.0%", "missed"), (8.0, "100.0%", "met")] {
        let folder = checkout(|_, contender| if contender.is_declared { declared_us } else { 8.0 });
        let text = report(&folder, &[]).unwrap();
        let (held_out, others) =
            (row(&text, "| a100 | held out |"), row(&text, "| a100 | for fitting |"));
        assert_eq!([held_out[1], held_out[4], others[1], others[4]], [share, state, share, ""]);
        assert_eq!(
            [held_out[0], others[0]].map(|count| count.parse::<u32>().unwrap()).iter().sum::<u32>(),
            8
        );
    }
}

#[test]
fn a_fit_recovers_a_gpu_that_the_model_can_describe() {
    let truth = Constants::CURRENT.with("l2_bytes_per_cycle", 15.0).with("launch_ns", 4000.0);
    let folder = checkout(|workload, contender| {
        let launch = (&contender.config, contender.estimate.partition());
        estimate_launch(&truth, launch, &Device::A100, &workload.largest()).unwrap().microseconds()
    });
    let text = report(&folder, &["--fit"]).unwrap();
    let error = |start| row(&text, start)[2].trim_end_matches('%').parse::<f64>().unwrap();
    assert!(
        error("| held out | present |") > 50.0 && error("| held out | fitted |") < 10.0,
        "{text}"
    );
    let fitted =
        text.split_once("l2_bytes_per_cycle = ").and_then(|(_, rest)| rest.split_once(','));
    assert!((10.0..20.0).contains(&fitted.unwrap().0.parse::<f64>().unwrap()), "{text}");

    let log =
        folder.path().join("measurements/a100/sweep").read_dir().unwrap().next().unwrap().unwrap();
    fs::write(log.path(), &fs::read(log.path()).unwrap()[..200]).unwrap();
    assert!(
        report(&folder, &[]).unwrap_err().to_string().contains(log.file_name().to_str().unwrap())
    );
    fs::remove_dir_all(folder.path().join("measurements")).unwrap();
    assert!(
        report(&folder, &["--fit"]).unwrap_err().to_string().contains("has no sweep to fit to")
    );
}
