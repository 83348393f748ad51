//! `wgmma` against a product on the host, its checks, and `setmaxnreg`.

use half::{bf16, f16};
use tilebake_emulator::FaultKind::*;
use tilebake_emulator::Model;

use crate::harness::{Gpu, module_for};
use crate::twins::{Shape, assert_says};

const WARPGROUP: Shape = Shape::block(128);
/// The shared memory of each operand.
const ROOM: usize = 20 << 10;

fn size_of(ty: &str) -> usize {
    match ty {
        "tf32" => 4,
        "f16" | "bf16" => 2,
        _ => 1,
    }
}

/// The bytes of an integer, or of a power of two, that the type holds exactly.
fn encode(ty: &str, value: f32) -> Vec<u8> {
    let half = f16::from_f32(value).to_bits();
    match ty {
        "tf32" => value.to_le_bytes().into(),
        "f16" => half.to_le_bytes().into(),
        "bf16" => bf16::from_f32(value).to_le_bytes().into(),
        "e5m2" => vec![(half >> 8) as u8],
        // It has the fields of an f16 whose exponent is 8 lower, less one bit of that exponent.
        "e4m3" => vec![
            (half >> 8) as u8 & 0x80 | (f16::from_f32(value.abs() / 256.0).to_bits() >> 7) as u8,
        ],
        _ => vec![value as i32 as u8],
    }
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Registers,
    /// With a swizzle of `span` bytes, 16 being none, whose pattern starts `shift` lines late.
    Shared {
        span: usize,
        is_k_major: bool,
        shift: usize,
    },
}

const PLAIN: Place = Place::Shared { span: 128, is_k_major: true, shift: 0 };

impl Place {
    /// The leading and stride offsets, with gaps so that a mix-up shows.
    fn offsets(span: usize, is_k_major: bool) -> [usize; 2] {
        match (span, is_k_major) {
            (16, _) => [128, 384],
            (_, true) => [16, 8 * span * if span == 128 { 1 } else { 2 }],
            (_, false) => [24 * span, 8 * span],
        }
    }

    /// Where an element goes, by the ISA's canonical layouts. Registers are 16 bytes to a thread.
    fn offset(self, size: usize, line: usize, k: usize) -> usize {
        let t = 16 / size;
        let Self::Shared { span, is_k_major, shift } = self else {
            let thread = line / 16 * 32 + line % 8 * 4 + k % t * size / 4;
            return 16 * thread + 4 * (line / 8 % 2 + k / t * 2) + k * size % 4;
        };
        let ([leading, stride], w) = (Self::offsets(span, is_k_major), span / 16);
        let plain = match (is_k_major, span) {
            (true, _) => line % 8 * span + line / 8 * stride + k % t * size + k / t * leading,
            (false, 16) => line % t * size + line / t * stride + k % 8 * 16 + k / 8 * leading,
            (false, _) => {
                line % (t * w) * size + line / (t * w) * leading + k % 8 * span + k / 8 * stride
            }
        };
        128 * shift + (plain ^ (plain / 128 % w * 16))
    }

    /// The operand, for one whose room starts at the shared address `%r{reg}`, and code to set it up.
    fn operand(self, reg: usize) -> (String, String) {
        let Self::Shared { span, is_k_major, shift } = self else {
            let load = "mad.lo.u32 %r2, %t, 16, %r0; ld.shared.v4.b32 {%r4, %r5, %r6, %r7}, [%r2];";
            return ("{%r4, %r5, %r6, %r7}".into(), load.into());
        };
        let [leading, stride] = Self::offsets(span, is_k_major).map(|bytes| bytes as u64 / 16);
        let mode: u64 = [0, 3, 2, 1][span.ilog2() as usize - 4];
        let fields =
            mode << 62 | (shift as u64) << 49 | stride << 32 | leading << 16 | (8 * shift as u64);
        let set_up = format!(
            "shr.u32 %r2, %r{reg}, 4; cvt.u64.u32 %d{reg}, %r2; add.u64 %d{reg}, %d{reg}, {fields:#x};"
        );
        (format!("%d{reg}"), set_up)
    }
}

/// A chain of `wgmma`s on one pair of operands.
#[derive(Clone, Copy, Debug)]
struct Product {
    n: usize,
    /// Of D, A and B.
    types: [&'static str; 3],
    places: [Place; 2],
    scales: [i32; 2],
    modifier: &'static str,
    /// The bits that every accumulator register starts with, or `None` for a scale-d of 0.
    start: Option<u32>,
    repeats: usize,
}

impl Product {
    fn new(n: usize, types: [&'static str; 3]) -> Self {
        Self { n, types, places: [PLAIN; 2], scales: [1; 2], modifier: "", start: None, repeats: 1 }
    }

    fn k(&self) -> usize {
        32 / size_of(self.types[1])
    }

    fn registers(&self) -> usize {
        self.n / if self.types[0] == "f16" { 4 } else { 2 }
    }

    fn ptx(&self) -> String {
        let Self { n, types: [d, a, b], places, modifier, repeats, .. } = *self;
        let [(a_operand, a_set_up), (b_operand, b_set_up)] =
            [0, 1].map(|reg| places[reg].operand(reg));
        let mut immediates = if d == "s32" { vec![] } else { self.scales.to_vec() };
        for place in places.iter().filter(|_| size_of(a) == 2) {
            if let Place::Shared { is_k_major, .. } = place {
                immediates.push((!is_k_major).into());
            }
        }
        let each =
            |text: &dyn Fn(usize) -> String| (0..self.registers()).map(text).collect::<Vec<_>>();
        let body = format!(
            ".reg .b32 %acc<128>; .shared .align 1024 .b8 room[40960];
            mov.u32 %r0, room; add.u32 %r1, %r0, {ROOM}; shl.b32 %r3, %t, 4;
            COPY: cvt.u64.u32 %d2, %r3; add.u64 %d2, %d2, %out; ld.global.v2.b64 {{%d3, %d4}}, [%d2];
            add.u32 %r2, %r0, %r3; st.shared.v2.b64 [%r2], {{%d3, %d4}};
            add.u32 %r3, %r3, 2048; setp.lt.u32 %p0, %r3, 2 * {ROOM}; @%p0 bra COPY;
            fence.proxy.async; bar.sync 0;
            {a_set_up} {b_set_up} {}
            mov.u32 %r3, 0; setp.ne.u32 %p1, %r3, {};
            AGAIN: wgmma.fence.sync.aligned;
            wgmma.mma_async.sync.aligned.m64n{n}k{}{modifier}.{d}.{a}.{b} {{{}}}, {a_operand}, {b_operand}, %p1{};
            wgmma.commit_group.sync.aligned;
            add.u32 %r3, %r3, 1; setp.lt.u32 %p1, %r3, {repeats}; @%p1 bra AGAIN;
            wgmma.wait_group.sync.aligned 0;
            {}",
            each(&|i| format!("mov.b32 %acc{i}, {};", self.start.unwrap_or(u32::MAX))).concat(),
            u32::from(self.start.is_some()),
            self.k(),
            each(&|i| format!("%acc{i}")).join(","),
            immediates.iter().map(|value| format!(", {value}")).collect::<String>(),
            each(&|i| format!("st.global.b32 [%mine+{}], %acc{i};", 512 * i)).concat(),
        );
        module_for("8.4", "sm_90a", "", &body)
    }

    /// D by rows, given the elements of A and of B by line and `k`.
    fn run(&self, gpu: &Gpu, elements: [&dyn Fn(usize, usize) -> f32; 2]) -> Vec<f64> {
        let mut image = vec![0xff; 64 << 10];
        for (index, lines) in [64, self.n].into_iter().enumerate() {
            let ty = self.types[1 + index];
            for (line, k) in (0..lines).flat_map(|line| (0..self.k()).map(move |k| (line, k))) {
                let at = index * ROOM + self.places[index].offset(size_of(ty), line, k);
                image[at..][..size_of(ty)].copy_from_slice(&encode(ty, elements[index](line, k)));
            }
        }
        let words: Vec<_> =
            image.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)).collect();
        let words = gpu
            .run(gpu.function(&self.ptx()), 1, 128, &words)
            .unwrap_or_else(|fault| panic!("{fault}"));
        let element = |row: usize, column: usize| {
            let (thread, pair) =
                (row / 16 * 32 + row % 8 * 4 + column % 8 / 2, column / 8 * 2 + row / 8 % 2);
            let word = |register: usize| words[128 * register + thread];
            match self.types[0] {
                "f16" => f16::from_bits((word(pair) >> (column % 2 * 16)) as u16).to_f64(),
                "f32" => f32::from_bits(word(2 * pair + column % 2)).into(),
                _ => (word(2 * pair + column % 2) as i32).into(),
            }
        };
        (0..64 * self.n).map(|index| element(index / self.n, index % self.n)).collect()
    }

    /// Checks it on small integers.
    #[track_caller]
    fn check(&self, gpu: &Gpu) {
        let value = |index: usize, line: usize, k: usize| {
            let hash = ((line * 41 + k + 977 * index).pow(2).wrapping_mul(0x9e37_79b9) >> 15)
                as i32
                & 0xff;
            match self.types[1 + index] {
                "u8" => hash as f32,
                "s8" => (hash - 128) as f32,
                _ => (hash % 7 - 3) as f32,
            }
        };
        let scale = f64::from(self.scales[0] * self.scales[1]) * self.repeats as f64;
        let dot = |row, column| {
            (0..self.k()).map(|k| value(0, row, k) * value(1, column, k)).sum::<f32>()
        };
        let expected =
            (0..64 * self.n).map(|index| scale * f64::from(dot(index / self.n, index % self.n)));
        let found = self.run(gpu, [&|line, k| value(0, line, k), &|line, k| value(1, line, k)]);
        assert!(expected.eq(found), "{self:?}");
    }
}

#[test]
fn every_type_multiplies_from_shared_memory_and_from_registers() {
    let gpu = Gpu::new(Model::H100);
    let mixes = |d, [x, y]: [&'static str; 2]| [[d, x, x], [d, x, y], [d, y, x], [d, y, y]];
    let alike =
        [["f32", "f16", "f16"], ["f16"; 3], ["f32", "bf16", "bf16"], ["f32", "tf32", "tf32"]];
    let fp8 = ["e4m3", "e5m2"];
    for types in [alike, mixes("f32", fp8), mixes("f16", fp8), mixes("s32", ["s8", "u8"])].concat()
    {
        let product = Product { repeats: 2, ..Product::new(24, types) };
        let signs = if types[0] == "s32" { [[1, 1]; 2] } else { [[-1, 1], [1, -1]] };
        Product { scales: signs[0], ..product }.check(&gpu);
        Product { scales: signs[1], places: [Place::Registers, PLAIN], ..product }.check(&gpu);
    }
}

#[test]
fn every_swizzle_works_in_both_majors_and_with_a_base_offset() {
    let gpu = Gpu::new(Model::H100);
    for (span, is_k_major) in
        [16, 32, 64, 128].into_iter().flat_map(|span| [(span, true), (span, false)])
    {
        for shift in [0, span / 16 - 1] {
            let place = Place::Shared { span, is_k_major, shift };
            let other = Place::Shared { span, is_k_major: !is_k_major, shift: 0 };
            Product { places: [other, place], ..Product::new(136, ["f32", "bf16", "bf16"]) }
                .check(&gpu);
        }
    }
}

#[test]
fn every_width_works() {
    let (gpu, narrow) =
        (Gpu::new(Model::H100), Place::Shared { span: 32, is_k_major: true, shift: 0 });
    for n in (8..=256).step_by(8) {
        Product { places: [narrow; 2], ..Product::new(n, ["f32", "f16", "f16"]) }.check(&gpu);
    }
    Product { places: [narrow; 2], ..Product::new(256, ["s32", "s8", "s8"]) }.check(&gpu);
}

#[test]
fn tf32_is_truncated_and_integers_wrap_or_saturate() {
    let gpu = Gpu::new(Model::H100);
    let single = |value: f32| move |_, k| if k == 0 { value } else { 0.0 };
    let tf32 = Product::new(8, ["f32", "tf32", "tf32"]);
    assert_eq!(tf32.run(&gpu, [&single(1025.9), &single(-1.0009)]), [-1025.0; 512]);
    let wrapping =
        Product { start: Some(i32::MAX as u32 - 1), ..Product::new(8, ["s32", "s8", "s8"]) };
    assert_eq!(wrapping.run(&gpu, [&single(2.0), &single(2.0)]), [f64::from(i32::MIN + 2); 512]);
    let saturating = Product { modifier: ".satfinite", ..wrapping };
    assert_eq!(saturating.run(&gpu, [&single(2.0), &single(2.0)]), [f64::from(i32::MAX); 512]);
}

#[test]
fn sums_of_fp8_products_keep_fourteen_bits() {
    let gpu = Gpu::new(Model::H100);
    let fp8 = Product::new(8, ["f32", "e4m3", "e4m3"]);
    let (ones, one_large) = (|_, _| 1.0, |_, k| if k == 5 { 256.0 } else { 1.0 });
    // With k = 16384, one product 256 x 256 and the others 1 x 1, the sum should be 81919.
    let first = fp8.run(&gpu, [&one_large; 2])[0];
    let rest = Product { start: Some((first as f32).to_bits()), repeats: 511, ..fp8 };
    assert_eq!(rest.run(&gpu, [&ones; 2]), [65536.0; 512]);
    assert_eq!(
        Product { types: ["f32", "f16", "f16"], repeats: 1022, ..rest }.run(&gpu, [&ones; 2])[0],
        65536.0 + 16352.0
    );
    // Ones count up to 2^14, and the last bit goes by truncation, whatever the sign.
    assert_eq!(Product { repeats: 600, ..fp8 }.run(&gpu, [&ones; 2])[0], 16384.0);
    let add_to = |start: f32, scale| {
        let product = Product { start: Some(start.to_bits()), scales: [scale, 1], ..fp8 };
        product.run(&gpu, [&ones, &|_, k| if k == 0 { 3.0 } else { 0.0 }])[0]
    };
    assert_eq!(
        [add_to(16380.0, 1), add_to(16384.0, 1), add_to(-16384.0, -1)],
        [16383.0, 16386.0, -16386.0]
    );
    assert!(add_to(f32::NAN, 1).is_nan() && add_to(f32::INFINITY, 1) == f64::INFINITY);
}

/// Fills the tile, and makes `%d0` the descriptor of 64 lines in it with the 32-byte swizzle.
const FILL: &str = "mad.lo.u32 %r8, %t, 32, %tile; mov.b64 %d1, 0;
    st.shared.v2.b64 [%r8], {%d1, %d1}; st.shared.v2.b64 [%r8+16], {%d1, %d1};";
const DESCRIBE: &str = "shr.u32 %r9, %tile, 4; mov.b64 %d0, {%r9, 0xc0000010};";
const FENCE: &str = "wgmma.fence.sync.aligned;";
const MULTIPLY: &str = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, %d0, %d0, 0, 1, 1, 0, 0;";
const COMMIT: &str = "wgmma.commit_group.sync.aligned;";
const WAIT: &str = "wgmma.wait_group.sync.aligned 0;";

fn after_set_up(code: &str) -> String {
    format!("{FILL} fence.proxy.async; bar.sync 0; {DESCRIBE}\n{code}")
}

#[test]
fn its_registers_are_held_until_a_wait_covers_it() {
    for touch in ["st.global.u32 [%mine], %r2;", "mov.u32 %r3, 0;"] {
        let body = after_set_up(&format!("{FENCE}\n{MULTIPLY} // here\n$$\n{touch} // here"));
        let good = format!("{COMMIT} {WAIT}");
        WARPGROUP.twins(&[WgmmaNotAwaited], &body, &good, COMMIT);
        WARPGROUP.twins(&[WgmmaNotAwaited], &body, &good, WAIT);
        WARPGROUP.twins(&[WgmmaNotAwaited], &body, &good, &good.replace('0', "1"));
    }
    let from_registers =
        MULTIPLY.replace("%d0, %d0, 0, 1, 1, 0", "{%r4, %r5, %r6, %r7}, %d0, 0, 1, 1");
    let body =
        format!("{FENCE}\n{from_registers} // here\n{COMMIT}\nmov.u32 $$, 0; // here\n{WAIT}");
    assert_says(
        &WARPGROUP.twins(&[WgmmaNotAwaited], &after_set_up(&body), "%r8", "%r7"),
        "the A operand",
    );
    let wider = MULTIPLY.replace("n8", "n16").replace("%r3", "%r3, %r4, %r5, %r6, %r7");
    let body = format!("{FENCE}\n{MULTIPLY} // here\n$$ // here\n{COMMIT} {WAIT}");
    WARPGROUP.twins(&[WgmmaNotAwaited], &after_set_up(&body), MULTIPLY, &wider);
}

#[test]
fn its_shared_memory_is_held_until_a_wait_covers_it() {
    let body = format!(
        "{FENCE}\n{MULTIPLY} // here\n{COMMIT} $$\nst.shared.u32 [%slot], 1; // here\n{WAIT}"
    );
    WARPGROUP.twins(&[WgmmaNotAwaited], &after_set_up(&body), WAIT, "bar.sync 0;");
    let body = format!("{FENCE}\n{MULTIPLY} // here\n{COMMIT} $$\nexit; // here");
    WARPGROUP.twins(&[EarlyExit], &after_set_up(&body), WAIT, "");
}

#[test]
fn a_fence_must_follow_any_other_use_of_its_registers() {
    let first = after_set_up(&format!("$$\n{MULTIPLY} // here\n{COMMIT} {WAIT}"));
    WARPGROUP.twins(&[MissingWgmmaFence], &first, FENCE, "");
    let later =
        format!("{FENCE}\nmov.u32 %r1, 0; // here\n$$\n{MULTIPLY} // here\n{COMMIT} {WAIT}");
    WARPGROUP.twins(&[MissingWgmmaFence], &after_set_up(&later), FENCE, "");
}

#[test]
fn ordinary_writes_need_a_proxy_fence_on_their_way_to_it() {
    let writes = [
        "st.shared.v2.b64 [%r8], {%d1, %d1};",
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%r8], {%t, %t, %t, %t};",
        "cp.async.cg.shared.global [%r8], [%out], 16; cp.async.wait_all;",
    ];
    for write in writes {
        let body = format!(
            "mad.lo.u32 %r8, %t, 16, %tile; mov.b64 %d1, 0; fence.proxy.async;
            {write} // here
            $$ {DESCRIBE} {FENCE}
            {MULTIPLY} // here
            {COMMIT} {WAIT}"
        );
        WARPGROUP.twins(
            &[MissingProxyFence],
            &body,
            "fence.proxy.async; bar.sync 0;",
            "bar.sync 0;",
        );
        let partial = "bar.sync 0; setp.lt.u32 %p0, %t, 96; @%p0 fence.proxy.async;";
        WARPGROUP.twins(&[MissingProxyFence], &body, "bar.sync 0; fence.proxy.async;", partial);
        let good = "fence.proxy.async.shared::cta; bar.sync 0;";
        WARPGROUP.twins(&[SharedRace, AsyncCopyNotAwaited], &body, good, "fence.proxy.async;");
    }
}

#[test]
fn a_descriptor_must_line_up_with_its_swizzle_and_its_memory() {
    let body = after_set_up(&format!(
        "add.u64 %d0, %d0, $$; {FENCE}\n{MULTIPLY} // here\n{COMMIT} {WAIT}"
    ));
    WARPGROUP.twins(&[Misaligned], &body, "16", "8");
    WARPGROUP.twins(&[Misaligned], &body, "16", "1");
    WARPGROUP.twins(&[Misaligned], &body, "8 + (1 << 49)", "1 << 49");
    WARPGROUP.twins(&[Misaligned], &body, "16 << 32", "8 << 32");
    WARPGROUP.twins(&[OutOfBounds], &body, "128", "-16");
    WARPGROUP.twins(&[InvalidOperand], &body, "1 << 16", "1 << 14");
    WARPGROUP.twins(&[DivergentInstruction], &body, "%d1", "%mine");
}

#[test]
fn all_of_a_warpgroup_must_take_part() {
    let body = format!("setp.ge.u32 %p0, %t, $$; @%p0 exit;\n{FENCE} // here");
    Shape::block(256).twins(&[DivergentInstruction], &body, "128", "96");
    WARPGROUP.twins(&[DivergentInstruction], &body, "128", "127");
    Shape::block(160).twins(&[DivergentInstruction], &body, "128", "160");
    let body = format!("setp.lt.u32 %p0, %t, $$;\n@%p0 {FENCE} // here\n{COMMIT} // here");
    WARPGROUP.twins(&[DivergentInstruction], &body, "128", "64");
}

#[test]
fn setmaxnreg_draws_on_the_pool_of_a_capped_kernel() {
    let shape = Shape { directives: ".reqntid 384 .minnctapersm 1", ..Shape::block(384) };
    let roles = |producers: &str, low: &str, high: &str| {
        format!(
            "setp.lt.u32 %p0, %t, {producers}; @%p0 bra PRODUCE;
            setmaxnreg.inc.sync.aligned.u32 {high}; // or here
            ret;
            PRODUCE: setmaxnreg.dec.sync.aligned.u32 {low}; // or here"
        )
    };
    let fault = shape.twins(&[RegisterPool], &roles("128", "$$", "240"), "24", "32");
    assert_says(
        &fault,
        "from 168 to 240 registers a thread, but the block's pool has only 64 more",
    );
    shape.twins(&[RegisterPool], &roles("128", "$$", "232"), "40", "176");
    shape.twins(&[DivergentInstruction], &roles("$$", "40", "232"), "128", "32");

    let gpu = Gpu::new(Model::H100);
    let uncapped = Shape { directives: ".reqntid 384", ..shape }.module(&roles("128", "40", "232"));
    assert_says(&gpu.run(gpu.function(&uncapped), 1, 384, &[0]).unwrap_err(), "ptxas ignores it");
}
