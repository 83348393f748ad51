//! `cuTensorMapEncodeTiled`, with the checks that the driver's manual lists.

use super::abi::{In, Out};
use super::context;
use super::status::{Error, Result, refuse};
use crate::tensor_map::{Axis, ELEMENT_TYPES, Encoded, MAP_ALIGN, MAX_RANK, TensorMap};

/// The values of `CUtensorMapDataType`, and those of them that hold a floating-point type.
const DATA_TYPES: u32 = 16;
const FLOAT_TYPES: std::ops::RangeInclusive<u32> = 6..=12;
const SWIZZLES: u32 = 7;
const MAX_BOX_LEN: u32 = 256;

/// Fails unless a rule `holds`. The status alone would not say which rule did not.
fn require(holds: bool, rule: &str) -> Result {
    if !holds {
        eprintln!("tilebake-emulator: invalid tensor map: {rule}");
    }
    holds.then_some(()).ok_or(Error::InvalidValue)
}

fn check_addresses(map: Out<Encoded>, address: u64) -> Result {
    require(
        map.as_in().address().is_multiple_of(MAP_ALIGN as u64),
        "the map must be aligned to 64 bytes",
    )?;
    require(address != 0 && address.is_multiple_of(16), "the tensor must be aligned to 16 bytes")
}

#[expect(clippy::too_many_arguments, reason = "the signature is the driver API's")]
pub(super) fn encode_tiled(
    map: Out<Encoded>,
    data_type: u32,
    rank: u32,
    address: u64,
    lens: In<u64>,
    strides: In<u64>,
    box_lens: In<u32>,
    steps: In<u32>,
    interleave: u32,
    swizzle: u32,
    promotion: u32,
    fill: u32,
) -> Result {
    let gpu = context::current()?.device.spec();
    if gpu.sm < 90 {
        return refuse("tensor maps below compute capability 9.0, as no driver does");
    }
    check_addresses(map, address)?;
    let are_known =
        data_type < DATA_TYPES && interleave < 3 && swizzle < SWIZZLES && promotion < 4 && fill < 2;
    require(are_known, "an enumeration has no such value")?;
    require((1..=MAX_RANK as u32).contains(&rank), "the rank is from 1 to 5")?;
    require(interleave == 0 || rank >= 3, "an interleaved tensor has a rank of at least 3")?;
    require(interleave != 2 || swizzle == 1, "a 32-byte interleave needs the 32-byte swizzle")?;
    require(
        fill == 0 || FLOAT_TYPES.contains(&data_type),
        "only a floating-point type is filled with NaN",
    )?;
    let (Some(element), 0, 0..=3, 0) =
        (ELEMENT_TYPES.get(data_type as usize), interleave, swizzle, fill)
    else {
        return refuse(
            "tensor maps that convert, pack, interleave, fill with NaN or swizzle more than 16 bytes at a time",
        );
    };

    let (size, mut axes) = (element.bytes() as u64, Vec::<Axis>::new());
    for index in 0..rank as usize {
        let (len, box_len, step) = (lens.at(index)?, box_lens.at(index)?, steps.at(index)?);
        require((1..=1 << 32).contains(&len), "each dimension is from 1 to 2^32")?;
        require((1..=MAX_BOX_LEN).contains(&box_len), "each side of the box is from 1 to 256")?;
        require((1..=8).contains(&step), "each element stride is from 1 to 8")?;
        let (mut stride_bytes, step) = (size, if index == 0 { 1 } else { step });
        if let Some(inner) = axes.first() {
            stride_bytes = strides.at(index - 1)?;
            require(
                stride_bytes % 16 == 0 && stride_bytes < 1 << 40,
                "each stride is a multiple of 16 below 2^40",
            )?;
            require(
                len == 1 || stride_bytes >= inner.len * size,
                "each stride is at least a row, unless its dimension is 1",
            )?;
        }
        axes.push(Axis {
            len,
            stride_bytes,
            box_len: box_len.div_ceil(step) as u16,
            step: step as u8,
        });
    }
    let (row_bytes, swizzle_bytes) = (u64::from(axes[0].box_len) * size, 16u8 << swizzle);
    let box_bytes = axes.iter().fold(size, |bytes, axis| bytes * u64::from(axis.box_len));
    require(row_bytes % 16 == 0, "a row of the box is a multiple of 16 bytes")?;
    require(
        swizzle == 0 || row_bytes <= swizzle_bytes.into(),
        "a row of the box fits in the swizzle",
    )?;
    require(box_bytes <= gpu.shared_bytes_per_sm().into(), "the box fits in shared memory")?;
    if row_bytes < swizzle_bytes.into() {
        return refuse("boxes narrower than their swizzle, whose layout the ISA does not give");
    }
    map.set(TensorMap { address, data_type: data_type as u8, swizzle_bytes, axes }.encode())
}

pub(super) fn replace_address(map: Out<Encoded>, address: u64) -> Result {
    context::current()?;
    check_addresses(map, address)?;
    let old = TensorMap::decode(&map.as_in().at(0)?).ok_or(Error::InvalidValue)?;
    map.set(TensorMap { address, ..old }.encode())
}
