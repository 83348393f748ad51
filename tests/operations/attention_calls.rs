//! Attention as a program declares, selects and calls it.

use tilebake::cudarc::driver::sys::{CUgraphInstantiate_flags_enum as Flags, CUstreamCaptureMode};
use tilebake::cudarc::driver::{CudaSlice, DevicePtr};
use tilebake::{
    Attention, AttentionAlgorithm, AttentionChoice, AttentionInputs, AttentionPointers, Basis,
    CacheStrides, DType, Device, Split, f16,
};
use tilebake_build::internal::{KernelSet as Manifest, Tuning};
use tilebake_cli::stock;
use tilebake_emulator::Model;

use crate::{emulate, message, try_bake};

#[tilebake::attention_kernels(
    arch = "sm80",
    dtype = "f16",
    heads = 2,
    kv_heads = 1,
    head_dim = 16,
    page_size = 4,
    algorithm = "decode"
)]
#[tilebake::transform_kernels(
    name = "append",
    arch = "sm80",
    dtype = "f16",
    expression = |k: Matrix, v: Matrix, slots: RowIndices<i32>| -> (Indexed, Indexed) { (k, v) },
)]
mod kernels {}

const DECODE: Attention = kernels::ATTENTION.with_batch(1, 1).with_max_keys(12).with_pages(3);

/// Q is 0, so each step's output is the mean of the values so far.
#[test]
fn one_graph_serves_every_step_of_a_cache_that_a_transform_fills() {
    const CHOICE: AttentionChoice = kernels::select_attention(Device::A100, DECODE);
    let (device, _, gpu) = emulate(kernels::SET, Model::A100);
    // SAFETY: all of this test's work is on one stream.
    unsafe { gpu.context().disable_event_tracking() };
    let stream = gpu.context().new_stream().unwrap();
    let plan = CHOICE.load(gpu.context()).unwrap();
    let append =
        gpu.plan_transform(kernels::APPEND.with_shape(1, 16).with_indexed_rows(12)).unwrap();
    let mut workspace = gpu.workspace(&stream).unwrap();

    let filled = |value: f32, len| stream.clone_htod(&vec![f16::from_f32(value); len]).unwrap();
    let (q, out) = (filled(0.0, 32), filled(f32::NAN, 32));
    let [mut k, mut v] = [(); 2].map(|()| filled(f32::NAN, 12 * 16));
    let pages = [2, 0, 1];
    let table = stream.clone_htod(&pages).unwrap();
    let mut length = stream.clone_htod(&[0]).unwrap();
    let at = |buffer: &CudaSlice<f16>| buffer.device_ptr(&stream).0;
    let pointers = AttentionPointers::new(at(&q), at(&k), at(&v), at(&out))
        .with_key_lengths(length.device_ptr(&stream).0)
        .with_page_table(table.device_ptr(&stream).0);
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
    // SAFETY: the buffers have the plan's sizes, and outlive the graph's replays.
    unsafe { plan.run_raw(&stream, &mut workspace, pointers) }.unwrap();
    let graph = stream.end_capture(Flags(0)).unwrap().unwrap();

    for key in 0..12 {
        let slot = stream.clone_htod(&[pages[key as usize / 4] * 4 + key % 4]).unwrap();
        append
            .run(
                &stream,
                (&filled(1.0, 16), &filled(2.0 * key as f32, 16), &slot),
                (&mut k, &mut v),
            )
            .unwrap();
        stream.memcpy_htod(&[key + 1], &mut length).unwrap();
        graph.launch().unwrap();
        assert_eq!(stream.clone_dtoh(&out).unwrap(), [f16::from_f32(key as f32); 32]);
    }
    workspace.check_batches().unwrap();
    stream.memcpy_htod(&[13], &mut length).unwrap();
    graph.launch().unwrap();
    assert!(message(workspace.check_batches()).starts_with("`key_lengths` gives sequence 0 fewer"));
    assert_eq!((workspace.check_batches(), device.fault()), (Ok(()), None));
}

#[test]
fn a_call_that_is_wrong_is_refused_with_its_cause() {
    let (device, _, gpu) = emulate(kernels::SET, Model::A100);
    let stream = gpu.context().default_stream();
    let mut workspace = gpu.workspace(&stream).unwrap();
    let halves = stream.alloc_zeros::<f16>(400).unwrap();
    let (floats, whole) =
        (stream.alloc_zeros::<f32>(400).unwrap(), stream.alloc_zeros::<i32>(9).unwrap());
    let (short, shifted) = (halves.slice(..191), halves.slice(4..));
    let mut out = stream.alloc_zeros::<f16>(96).unwrap();
    let plain = AttentionInputs::new(&halves, &halves, &halves);
    let sound = plain.with_page_table(&whole);
    let mut run = |attention, inputs| {
        gpu.plan_attention(attention)?.run(&stream, &mut workspace, inputs, &mut out)
    };

    let odd = CacheStrides { page: 80, key: 20, head: 16 };
    let cases = [
        (kernels::ATTENTION, sound, "call `with_batch`"),
        (kernels::ATTENTION.with_batch(1, 1), sound, "call `with_max_keys`"),
        (DECODE.with_pages(0), sound, "call `with_pages`"),
        (DECODE.with_batch(1, usize::MAX), sound, "at most 2^29"),
        (DECODE.with_scale(f32::NAN), sound, "finite and positive"),
        (DECODE.with_out_pitch(16), sound, "at least heads times head_dim"),
        (DECODE.with_cache_strides(odd), sound, "multiples of 8 elements"),
        (DECODE.with_cache_strides(CacheStrides { page: usize::MAX, ..odd }), sound, "below 2^60"),
        (DECODE.with_split(Split::Stream), sound, "not as a stream"),
        (DECODE.with_dtype(DType::Bf16), sound, "add \"bf16\" to `dtype`"),
        (stock::ATTENTION.with_batch(1, 1).with_max_keys(1), sound, "declare an `[[attention]]`"),
        (DECODE, plain, "give it by `with_page_table`"),
        (DECODE.with_batch(2, 3), sound, "give it by `with_query_starts`"),
        (DECODE, sound.with_sinks(&floats), "`sinks` is given, but the plan takes none"),
        (DECODE, AttentionInputs::new(&floats, &floats, &floats), "`q` holds f32"),
        (DECODE, AttentionInputs::new(&halves, &halves, &short), "`v` has 191 elements"),
        (DECODE.with_batch(1, 4), sound, "`out` has 96 elements"),
        (
            DECODE,
            AttentionInputs::new(&halves, &shifted, &halves).with_page_table(&whole),
            "`k` must start at a",
        ),
    ];
    for (attention, inputs, cause) in cases {
        let said = message(run(attention, inputs));
        assert!(said.contains(cause), "{said}");
    }
    run(DECODE.with_batch(0, 0), sound).unwrap();
    assert_eq!(device.take_counters().launches(), 0);
    run(DECODE, sound).unwrap();

    let [q, table] = [halves.device_ptr(&stream).0, whole.device_ptr(&stream).0];
    let over_k = AttentionPointers::new(q, q + 64, q, q + 128).with_page_table(table);
    // SAFETY: it is refused before anything is launched.
    let outcome =
        unsafe { gpu.plan_attention(DECODE).unwrap().run_raw(&stream, &mut workspace, over_k) };
    assert_eq!(message(outcome), "`out` overlaps `k`");
}

#[test]
fn a_long_decode_is_split_over_the_sms_and_a_prompt_is_not() {
    for (device, prefill) in [
        (Device::H100, AttentionAlgorithm::Wgmma),
        (Device::A100, AttentionAlgorithm::Prefill),
        (Device::RTX3090, AttentionAlgorithm::Prefill),
    ] {
        let select = |sequences, queries, keys| {
            let attention =
                stock::ATTENTION.with_batch(sequences, sequences * queries).with_max_keys(keys);
            let choice = stock::select_attention(device, attention);
            assert!(choice.estimate().workspace_bytes() <= stock::SET.workspace_bytes(device));
            (choice.kernel().algorithm(), choice.estimate().parts())
        };
        assert!(matches!(select(1, 1, 8192), (AttentionAlgorithm::Decode, 4..)), "{device}");
        assert_eq!(select(1, 1, 100), (AttentionAlgorithm::Decode, 1), "{device}");
        assert_eq!(select(256, 1, 8192), (AttentionAlgorithm::Decode, 1), "{device}");
        assert_eq!(select(1, 4096, 4096), (prefill, 1), "{device}");
    }
    let said = message(
        stock::SET.select_attention(Device::T4, stock::ATTENTION.with_batch(1, 1).with_max_keys(1)),
    );
    assert!(said.ends_with("attention needs sm80 or later"), "{said}");
}

#[test]
fn a_mistake_in_an_entry_says_what_to_write() {
    let sound = [("arch", "'sm80'"), ("dtype", "'f16'"), ("heads", "8"), ("head_dim", "64")];
    for (key, value, advice) in [
        ("arch", "'sm75'", "attention needs sm80 or later"),
        ("dtype", "'f32'", "give f32 an entry with `arch = \"cpu\"`"),
        ("kv_heads", "3", "3 does not divide 8"),
        ("head_dim", "72", "pad each head with zeros to 80"),
        ("head_dim", "512", "from 1 to 256"),
        ("window", "0", "`window` to be a whole number from 1"),
        ("soft_cap", "0", "`soft_cap` to be a number above 0"),
        ("algorithm", "'wgmma'", "sm80 has no `wgmma`"),
        ("shapes", "[{ queries = 4 }]", "`keys` is missing"),
    ] {
        let keys = sound.into_iter().filter(|&(own, _)| own != key).chain([(key, value)]);
        let entry = String::from_iter(keys.map(|(key, value)| format!("{key} = {value}\n")));
        let said = message(try_bake(&format!("[[attention]]\n{entry}")));
        assert!(said.contains(advice), "{said}");
    }
}

#[test]
fn every_size_of_head_and_group_has_kernels_that_any_later_gpu_has_room_for() {
    for (head_dim, heads) in
        (16..=256).step_by(16).flat_map(|size| [1, 20, 64, 1024].map(|heads| (size, heads)))
    {
        let keys = format!("dtype = 'bf16'\nheads = {heads}\nkv_heads = 1\nhead_dim = {head_dim}");
        let manifest = Manifest::from_toml(
            &format!("arch = 'sm90'\n[[attention]]\n{keys}\nshapes = {{ keys = 9 }}"),
            "",
        )
        .unwrap();
        let declared = manifest.declared::<Attention>();
        assert_eq!(declared.configs().count(), 3);
        assert!(
            declared
                .candidates(Device::RTX5090, declared.workloads()[0], 2)
                .is_ok_and(|all| all.len() == 2)
        );
    }
}

#[test]
fn a_tuned_kernel_is_baked_and_selected_for_batches_of_its_size() {
    let keys = "dtype = 'f16', heads = 2, head_dim = 16, soft_cap = 2.5";
    let mut manifest =
        Manifest::from_toml(&format!("attention = {{ arch = 'sm80', {keys} }}"), "").unwrap();
    let tuning = format!(
        "format = 1\n[[attention]]\ndevice = {{ name = 'A100', capability = '8.0', sms = 108, l2_mib = 40 }}\n\
         problem = {{ {keys}, sequences = 4, keys = 1000 }}\ngenerator = '0'\nclock = 'simulated'\n\
         kernel = {{ arch = 'sm80', algorithm = 'decode', rows = 32, keys = 64, warps = 4, stages = 3 }}\n[end]"
    );
    let written = Tuning::from_toml(&tuning, "").unwrap().to_toml();
    manifest.tune(&Tuning::from_toml(&written, "").unwrap(), "");
    let set = crate::leak(&manifest);
    let select = |keys| {
        let attention = set.attention_kernels()[0].attention().with_batch(3, 3).with_max_keys(keys);
        set.select_attention(Device::A100, attention).unwrap()
    };
    assert_eq!([select(1024).basis(), select(1025).basis()], [Basis::Simulated, Basis::Modelled]);
    assert!(select(600).kernel().name().ends_with("decode_32x64_w4_s3"));
}
