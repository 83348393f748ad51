//! Manifests for the published sizes of real models, and files that are wrong.

mod closures;

use std::fs;

use gguf_rs_lib::builder::GGUFBuilder;
use gguf_rs_lib::format::{GGUFTensorType as Type, MetadataValue};
use serde_json::{Value, json};
use tilebake_models::Declaration;

/// For the CPU, whose kernels take no time to plan.
fn declare_file(name: &str, bytes: &[u8], arch: &[&str]) -> Result<Manifest, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    let text = Declaration::new(path).with_arch(arch.iter().copied()).with_max_tokens(64).to_toml();
    text.map(|text| Manifest(text.parse().unwrap())).map_err(|error| error.to_string())
}

fn declare(config: &Value) -> Result<Manifest, String> {
    declare_file("config.json", config.to_string().as_bytes(), &["cpu"])
}

#[derive(Debug, PartialEq)]
struct Manifest(toml::Table);

impl Manifest {
    fn find(&self, name: &str) -> Option<&toml::Value> {
        let mut entries = self.0.values().filter_map(toml::Value::as_array).flatten();
        entries.find(|entry| entry.get("name").and_then(toml::Value::as_str) == Some(name))
    }

    fn key(&self, name: &str, key: &str) -> Value {
        json!(self.find(name).unwrap_or_else(|| panic!("no {name}")).get(key))
    }

    fn sides(&self, name: &str) -> [Value; 2] {
        ["n", "k"].map(|side| self.key(name, "shapes")[0][side].clone())
    }
}

fn with(mut config: Value, changes: Value) -> Value {
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config
}

fn llama_3_8b() -> Value {
    json!({
        "model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256,
        "num_attention_heads": 32, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "torch_dtype": "bfloat16",
    })
}

#[test]
fn a_llama_has_its_five_products_and_its_attention() {
    let manifest = declare(&llama_3_8b()).unwrap();
    let sides = [
        ("qkv", [6144, 4096]),
        ("out", [4096, 4096]),
        ("gate_up", [14336, 4096]),
        ("down", [4096, 14336]),
        ("logits", [128256, 4096]),
    ];
    for (name, expected) in sides {
        assert_eq!(manifest.sides(name), expected, "{name}");
    }
    assert_eq!(manifest.0["gemm"].as_array().unwrap().len(), 5);
    assert_eq!(manifest.key("gate_up", "epilogue"), "swiglu");
    assert_eq!(
        ["heads", "kv_heads", "head_dim"].map(|key| manifest.key("attention", key)),
        [32, 8, 128]
    );
    assert!(manifest.find("windowed_attention").is_none());

    let saved_on_windows = format!("\u{feff}{:#}", llama_3_8b()).replace('\n', "\r\n");
    assert_eq!(declare_file("config.json", saved_on_windows.as_bytes(), &["cpu"]), Ok(manifest));
}

#[test]
fn gemma_takes_the_defaults_that_its_file_leaves_out() {
    let decoder =
        json!({ "hidden_size": 2560, "intermediate_size": 10240, "sliding_window": 1024 });
    let gemma_3 = declare(&json!({ "model_type": "gemma3", "text_config": decoder })).unwrap();
    assert_eq!(gemma_3.sides("qkv"), [(8 + 4 + 4) * 256, 2560]);
    assert_eq!(gemma_3.sides("logits"), [262208, 2560]);
    assert_eq!(gemma_3.key("windowed_attention", "window"), 1024);
    assert_eq!(gemma_3.key("gate_up", "epilogue"), "geglu_tanh");
    assert!(gemma_3.find("add_norm").is_some());
    assert!(gemma_3.key("rotate", "expression").as_str().unwrap().contains("weights: Table"));

    let changes = json!({ "model_type": "gemma2", "head_dim": 128, "query_pre_attn_scalar": 144 });
    let gemma_2 = declare(&with(llama_3_8b(), changes)).unwrap();
    assert_eq!(gemma_2.key("attention", "soft_cap"), 50);
    assert_eq!(gemma_2.key("attention", "scale").as_f64().unwrap() as f32, 1.0 / 12.0);
    assert_eq!(gemma_2.key("logits", "epilogue"), "|logit| 30.0 * tanh(logit / 30.0)");
}

#[test]
fn a_mixture_has_a_routing_and_grouped_products() {
    let qwen_3 = json!({
        "model_type": "qwen3_moe", "hidden_size": 2048, "intermediate_size": 6144, "vocab_size": 151936,
        "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128, "mlp_only_layers": [],
        "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": true,
    });
    let declare = |config: &Value| {
        declare_file("config.json", config.to_string().as_bytes(), &["sm80"]).unwrap()
    };
    let manifest = declare(&qwen_3);
    assert_eq!(
        manifest.key("experts_gate_up", "shapes"),
        json!([{ "m": "1..=512", "n": 768, "k": 2048 }])
    );
    assert_eq!(manifest.key("experts_down", "groups"), 128);
    assert_eq!(manifest.key("routing", "normalise"), true);
    assert_eq!(manifest.sides("out"), [2048, 4096]);
    assert!(manifest.find("down").is_none() && manifest.find("shared_down").is_none());

    let changes = json!({
        "model_type": "qwen2_moe", "shared_expert_intermediate_size": 5632, "mlp_only_layers": [0], "norm_topk_prob": false,
    });
    let manifest = declare(&with(qwen_3, changes));
    assert_eq!(manifest.sides("shared_down"), [2048, 5632]);
    assert_eq!(manifest.sides("down"), [2048, 6144]);
    assert_eq!(manifest.key("qkv", "epilogue"), "bias");
    assert_eq!(manifest.key("out", "epilogue"), Value::Null);
}

#[test]
fn a_quantised_checkpoint_gives_its_layers_a_format() {
    let compressed = |weights| json!({ "quant_method": "compressed-tensors", "config_groups": { "group_0": { "weights": weights } } });
    for (quantisation, weights, group) in [
        (json!({ "quant_method": "gptq", "bits": 4, "group_size": -1 }), "int4", json!("row")),
        (
            json!({ "quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM" }),
            "int4",
            json!("64"),
        ),
        (json!({ "quant_method": "fp8", "weight_block_size": [128, 128] }), "e4m3", json!("128")),
        (
            compressed(json!({ "type": "int", "num_bits": 8, "group_size": null })),
            "i8",
            json!("row"),
        ),
        (
            compressed(json!({ "type": "float", "num_bits": 4, "group_size": 16 })),
            "nvfp4",
            Value::Null,
        ),
    ] {
        let manifest =
            declare(&with(llama_3_8b(), json!({ "quantization_config": quantisation }))).unwrap();
        assert_eq!(manifest.key("down", "weights"), json!([weights]));
        assert_eq!(manifest.key("down", "group"), group);
        assert_eq!(manifest.key("logits", "weights"), Value::Null);
    }
}

#[test]
fn other_formats_go_to_the_matrices_that_their_blocks_divide() {
    let folder = tempfile::tempdir().unwrap();
    let config = with(
        llama_3_8b(),
        json!({ "hidden_size": 576, "num_attention_heads": 9, "num_key_value_heads": 3 }),
    );
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let declare = |formats: [&str; 2]| {
        Declaration::new(folder.path()).with_arch(["cpu"]).with_weights(formats).to_toml()
    };
    let manifest = Manifest(declare(["Q8_0", "q4_k"]).unwrap().parse().unwrap());
    assert_eq!(manifest.key("qkv", "weights"), json!(["bf16", "q8_0"]));
    assert_eq!(manifest.key("down", "weights"), json!(["bf16", "q8_0", "q4_k"]));
    let error = declare(["q8_0", "q4_k_m"]).unwrap_err().to_string();
    assert!(error.contains("\"q4_k_m\" is not among the GGUF formats, which are q8_0,"), "{error}");
}

#[test]
fn a_wrong_config_is_an_error_that_names_the_cause() {
    for (changes, cause) in [
        (
            json!({ "model_type": "mamba" }),
            "its architecture is \"mamba\", and the known ones are llama,",
        ),
        (json!({ "model_type": null }), "it has no `model_type`"),
        (json!({ "vocab_size": null }), "it has no `vocab_size`"),
        (json!({ "num_attention_heads": 0 }), "`num_attention_heads` must be a whole number"),
        (json!({ "num_key_value_heads": 5 }), "5 does not divide 32"),
        (json!({ "hidden_act": "relu" }), "`hidden_act` is \"relu\""),
        (json!({ "quantization_config": { "quant_method": "gptq", "bits": 3 } }), "`bits` is 3"),
        (json!({ "quantization_config": { "quant_method": "bitsandbytes" } }), "\"bitsandbytes\""),
    ] {
        let error = declare(&with(llama_3_8b(), changes)).unwrap_err();
        assert!(error.contains("config.json") && error.contains(cause), "{error}");
    }
    let text = llama_3_8b().to_string();
    let error = declare_file("config.json", &text.as_bytes()[..60], &["cpu"]).unwrap_err();
    assert!(error.contains("not a whole JSON object: EOF"), "{error}");
}

/// Two layers, of which the second has its values and its down matrix in `finer`.
fn gguf(architecture: &str, finer: Type) -> Vec<u8> {
    let mut file = GGUFBuilder::new()
        .add_metadata("general.architecture", MetadataValue::String(architecture.to_owned()));
    for (key, value) in [
        ("block_count", 2),
        ("embedding_length", 64),
        ("attention.head_count", 4),
        ("attention.head_count_kv", 2),
    ] {
        file = file.add_metadata(format!("{architecture}.{key}"), MetadataValue::U32(value));
    }
    let mut tensors = vec![("token_embd".to_owned(), [64, 40], Type::Q8_0)];
    for (layer, format) in [Type::Q4_0, finer].into_iter().enumerate() {
        tensors.extend(
            [
                ("attn_q", [64, 64], Type::Q4_0),
                ("attn_k", [64, 32], Type::Q4_0),
                ("attn_v", [64, 32], format),
                ("attn_output", [64, 64], Type::Q4_0),
                ("ffn_gate", [64, 96], Type::Q4_0),
                ("ffn_up", [64, 96], Type::Q4_0),
                ("ffn_down", [96, 64], format),
            ]
            .map(|(name, sides, format)| (format!("blk.{layer}.{name}"), sides, format)),
        );
    }
    for (name, [k, n], format) in tensors {
        let bytes = vec![0; format.calculate_size(n * k).unwrap() as usize];
        file = file.add_tensor(format!("{name}.weight"), vec![k, n], format, bytes).unwrap();
    }
    file.build_to_bytes().unwrap().0
}

#[test]
fn a_gguf_file_gives_each_product_the_formats_of_its_layers() {
    let even = declare_file("model.GGUF", &gguf("llama", Type::Q4_0), &["cpu"]).unwrap();
    assert_eq!(even.sides("qkv"), [128, 64]);
    assert_eq!(even.sides("logits"), [40, 64]);
    assert_eq!(even.key("logits", "weights"), json!(["q8_0"]));

    let mixed = declare_file("model.gguf", &gguf("llama", Type::Q5_1), &["sm80", "cpu"]).unwrap();
    assert!(mixed.find("qkv").is_none());
    assert_eq!(mixed.key("key", "weights"), json!(["q4_0"]));
    assert_eq!(mixed.key("value", "weights"), json!(["q4_0", "q5_1"]));
    assert_eq!(mixed.sides("down"), [64, 96]);
    assert_eq!(mixed.key("embed_quantised", "weights"), json!(["q8_0"]));
}

#[test]
fn a_wrong_gguf_file_is_an_error_that_names_the_cause() {
    let error = |bytes: &[u8]| declare_file("model.gguf", bytes, &["cpu"]).unwrap_err();
    assert!(error(&gguf("rwkv6", Type::Q4_0)).contains("its architecture is \"rwkv6\""));
    assert!(error(&gguf("llama", Type::IQ4_NL)).contains("`blk.1.attn_v.weight` is in IQ4_NL"));
    assert!(error(b"version https://git-lfs.github.com/spec/v1\n").contains("no valid GGUF file"));

    let whole = gguf("llama", Type::Q4_0);
    for len in (0..1200).step_by(7).chain([5000, whole.len() - 40]) {
        let error = error(&whole[..len]);
        assert!(error.contains("it is cut off"), "at {len}: {error}");
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let mut damaged = whole.clone();
        damaged[random.usize(..1100)] = random.u8(..);
        if let Err(error) = declare_file("model.gguf", &damaged, &["cpu"]) {
            assert!(error.starts_with("cannot declare kernels for"), "{error}");
        }
    }
}
