//! The tensors of `model.safetensors`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use safetensors::{Dtype, SafeTensors};
use tilebake::bf16;

use crate::Source;

/// The weights as they are stored.
pub struct Checkpoint {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl Checkpoint {
    /// Reads the file into memory.
    pub fn read(source: &Source) -> Result<Self> {
        let path = source.file("model.safetensors")?;
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path, bytes })
    }

    /// The tensor of this name, which must be bf16 and have this shape.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Vec<bf16>> {
        let path = self.path.display();
        let tensors = SafeTensors::deserialize(&self.bytes)
            .with_context(|| format!("{path} is not a whole safetensors file"))?;
        let tensor = tensors.tensor(name).ok().with_context(|| format!("{path} has no {name}"))?;
        ensure!(
            (tensor.dtype(), tensor.shape()) == (Dtype::BF16, shape),
            "{name} in {path} is {} {:?}, but should be BF16 {shape:?}",
            tensor.dtype(),
            tensor.shape(),
        );
        Ok(tensor.data().as_chunks().0.iter().copied().map(bf16::from_le_bytes).collect())
    }
}
