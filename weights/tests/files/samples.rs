//! Files that other people's writers made, each with the values that their own reader gives.

use std::path::Path;

use safetensors::{Dtype, SafeTensors};

use super::{Floats, GlobalScale, Gptq, GptqVersion, Group, Quantised, Weights, bf16};

/// Gives `check` the name, the weights and the values of each file in `folder`, if that exists.
pub fn for_each(folder: &Path, mut check: impl FnMut(&str, &Quantised<'_>, &[f32])) {
    let Ok(entries) = folder.read_dir() else {
        return eprintln!("SKIPPED: there is no {}", folder.display());
    };
    let mut samples = 0;
    for path in entries.map(|entry| entry.unwrap().path()) {
        let Some(name) = path.file_name().unwrap().to_str().unwrap().strip_suffix(".safetensors")
        else {
            continue;
        };
        let bytes = std::fs::read(&path).unwrap();
        let file = SafeTensors::deserialize(&bytes).unwrap();
        let tensor = file.tensor("values").unwrap();
        let values: Vec<_> = if tensor.dtype() == Dtype::F32 {
            tensor.data().as_chunks().0.iter().map(|&own| f32::from_le_bytes(own)).collect()
        } else {
            tensor.data().as_chunks().0.iter().map(|&own| bf16::from_le_bytes(own).into()).collect()
        };
        check(name, &read(name, &file, tensor.shape().try_into().unwrap()), &values);
        samples += 1;
    }
    assert!(samples >= 17, "only {samples} samples");
}

fn read<'a>(name: &str, file: &SafeTensors<'a>, sides: [usize; 2]) -> Quantised<'a> {
    let bytes = |name| file.tensor(name).unwrap().data();
    let floats = |name| match file.tensor(name).unwrap().dtype() {
        Dtype::F16 => Floats::F16(bytes(name)),
        _ => Floats::Bf16(bytes(name)),
    };
    let group = Group::Of32;
    match name.split_once('-').unwrap_or((name, "")) {
        ("gguf", name) => {
            Quantised::gguf(Weights::from_name(name).unwrap(), sides, bytes("blocks"))
        }
        ("awq", _) => {
            Quantised::awq(group, sides, bytes("qweight"), bytes("qzeros"), floats("scales"))
        }
        ("gptq", _) => {
            let (qweight, qzeros, g_idx) =
                (bytes("qweight"), bytes("qzeros"), Some(bytes("g_idx")));
            Quantised::gptq(
                group,
                sides,
                Gptq { qweight, qzeros, scales: floats("scales"), g_idx, version: GptqVersion::V1 },
            )
        }
        (_, "mxfp4") => Quantised::mxfp4(sides, bytes("weight_packed"), bytes("weight_scale")),
        (_, "nvfp4") => {
            let global = f32::from_le_bytes(bytes("weight_global_scale").try_into().unwrap());
            Quantised::nvfp4(
                sides,
                bytes("weight_packed"),
                bytes("weight_scale"),
                GlobalScale::WeightGlobalScale(global),
            )
        }
        _ => {
            let zeros = file.tensor("weight_zero_point").ok().map(|zeros| zeros.data());
            Quantised::compressed_int4(
                group,
                sides,
                bytes("weight_packed"),
                floats("weight_scale"),
                zeros,
            )
        }
    }
    .unwrap()
}
