//! The peer for attention and for experts: PyTorch, in a process of its own, through a script for each.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use tilebake::Gemm;
use tilebake_build::internal::AttentionWorkload;

use crate::harness::timing::Rotation;

/// Names the Python that has PyTorch.
const SETTING: &str = "TILEBAKE_PYTHON";
const ATTENTION: &str = include_str!("../../benchmarks/torch_attention.py");
const EXPERTS: &str = include_str!("../../benchmarks/torch_experts.py");

pub struct Torch {
    python: OsString,
    ordinal: usize,
    version: String,
}

/// That of its fastest variant.
#[derive(Deserialize)]
pub struct TorchTime {
    pub microseconds: f64,
    pub spread: f64,
    pub variant: String,
}

impl Torch {
    /// On the GPU of this number.
    pub fn find(ordinal: usize) -> Result<Self> {
        let python = env::var_os(SETTING).unwrap_or_else(|| "python3".into());
        let mut torch = Self { python, ordinal, version: String::new() };
        let found = torch.ask(ATTENTION, "version");
        torch.version = found.with_context(|| {
            format!("PyTorch was not found; set {SETTING} to a Python that has it")
        })?;
        Ok(torch)
    }

    /// Such as `PyTorch 2.9.0`.
    pub fn name(&self) -> String {
        format!("PyTorch {}", self.version)
    }

    pub fn time(
        &self,
        workload: AttentionWorkload,
        rotation: Rotation,
        rounds: usize,
    ) -> Result<TorchTime> {
        let AttentionWorkload { variant, sequences, queries, keys } = workload;
        if variant.window.is_some() || variant.soft_cap.is_some() || variant.sinks {
            bail!("PyTorch's fused attention has no window, soft cap or sinks");
        }
        let request = json!({
            "dtype": variant.dtype.name(),
            "heads": variant.heads,
            "kv_heads": variant.kv_heads,
            "head_dim": variant.head_dim,
            "causal": variant.causal,
            "sequences": sequences,
            "queries": queries,
            "keys": keys,
        });
        self.run(ATTENTION, request, rotation, rounds)
    }

    /// A grouped product with so many rows in each group. If it gathers them, the whole layer of which
    /// it is the gated product.
    pub fn time_experts(
        &self,
        gemm: Gemm,
        counts: &[usize],
        rotation: Rotation,
        rounds: usize,
    ) -> Result<TorchTime> {
        let request =
            json!({ "n": gemm.n(), "k": gemm.k(), "top_k": gemm.gather(), "counts": counts });
        self.run(EXPERTS, request, rotation, rounds)
    }

    fn run(
        &self,
        script: &str,
        mut request: Value,
        Rotation { copies, launches }: Rotation,
        rounds: usize,
    ) -> Result<TorchTime> {
        let method = [
            ("device", self.ordinal),
            ("copies", copies),
            ("launches", launches),
            ("rounds", rounds),
        ];
        method.into_iter().for_each(|(key, value)| request[key] = value.into());
        let answer = self.ask(script, &request.to_string()).context("PyTorch is left out")?;
        serde_json::from_str(&answer).context("PyTorch's answer cannot be read")
    }

    /// The last line that the script prints.
    fn ask(&self, script: &str, request: &str) -> Result<String> {
        let output = Command::new(&self.python).args(["-c", script, request]).output()?;
        let last =
            |bytes| String::from_utf8_lossy(bytes).lines().last().unwrap_or_default().to_owned();
        if output.status.success() {
            Ok(last(&output.stdout))
        } else {
            bail!("{}", last(&output.stderr))
        }
    }
}
