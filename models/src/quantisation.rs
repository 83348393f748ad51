//! The `quantization_config` of a `config.json`.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tilebake_dispatch::{Group, Weights};

/// The format of the layers' matrices. The embeddings, routers and output layer stay floats.
pub(crate) fn weights(config: &Value) -> Result<Weights> {
    let method = config["quant_method"].as_str().unwrap_or_default().to_ascii_lowercase();
    let weights = match method.as_str() {
        "gptq" | "awq" => int4(config),
        "fp8" => group(&config["weight_block_size"][1]).map(Weights::E4m3),
        "compressed-tensors" => compressed_tensors(config),
        _ => bail!(
            "its `quant_method` is {method:.40?}, and the known ones are gptq, awq, fp8 and compressed-tensors"
        ),
    };
    weights.with_context(|| format!("its {method} quantisation has no kernels"))
}

fn int4(config: &Value) -> Result<Weights> {
    ensure!(config["bits"] == 4, "`bits` is {}, and must be 4", config["bits"]);
    let version = config["version"].as_str().filter(|_| config["quant_method"] == "awq");
    if let Some(version) = version.filter(|version| !version.eq_ignore_ascii_case("gemm")) {
        bail!("`version` is {version:.40?}, and must be \"gemm\"");
    }
    group(&config["group_size"]).map(Weights::Int4)
}

fn compressed_tensors(config: &Value) -> Result<Weights> {
    let groups = config["config_groups"].as_object().context("it has no `config_groups`")?;
    let formats = groups.values().map(|group| scheme(&group["weights"]));
    let formats = formats.collect::<Result<Vec<_>>>()?;
    match formats.split_first() {
        Some((&first, others)) if others.iter().all(|&other| other == first) => Ok(first),
        _ => bail!("`config_groups` must give all layers one format"),
    }
}

fn scheme(weights: &Value) -> Result<Weights> {
    let size = [&weights["group_size"], &weights["block_structure"][1]];
    let size = if size[0].is_null() { size[1] } else { size[0] };
    Ok(match (weights["type"].as_str().unwrap_or("int"), weights["num_bits"].as_u64()) {
        ("int", Some(4)) => Weights::Int4(group(size)?),
        ("int", Some(8)) if weights["symmetric"] != false => Weights::I8(group(size)?),
        ("float", Some(8)) => Weights::E4m3(group(size)?),
        ("float", Some(4)) if size == 16 => Weights::Nvfp4,
        ("float", Some(4)) if size == 32 => Weights::Mxfp4,
        _ => bail!("weights must be int4, symmetric int8, fp8, MXFP4 or NVFP4"),
    })
}

/// Without a size, a scale serves at least a whole row.
fn group(size: &Value) -> Result<Group> {
    let group =
        if size.is_null() { Some(Group::Row) } else { size.as_i64().and_then(Group::from_size) };
    group.with_context(|| {
        format!("{size} weights share a scale; it must be a power of two from 32 to 1024, or a row")
    })
}
