//! The attributes that bake kernels. Programs use them through the `tilebake` crate.

#![warn(clippy::wildcard_enum_match_arm)]
#![forbid(unsafe_code)]

mod arguments;
mod module;
mod root;

use std::env;
use std::path::{Path, PathBuf};

use proc_macro::TokenStream as RustcTokens;
use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::parse::{ParseStream, Parser};
use syn::{Error, Result};
use tilebake_build::internal::{self, Field, KernelSet, Value};

use crate::arguments::{Arguments, Declaration};
use crate::module::Module;

/// Bakes GEMM kernels into a module, which gains `SET`, `select` and `try_select`, and a constant
/// for each entry with a `name`, `shapes`, an epilogue, groups or indexed rows.
///
/// The arguments are either the keys of one `[[gemm]]` table, as in
/// `arch = "sm80", dtype = "bf16", tiles = [128x128x32]`, or `manifest = "kernels.toml"` alone.
/// With the first, `tuning = "tuning.toml"` bakes the results of `tilebake tune`. A file is looked
/// for from the crate's `Cargo.toml`, and then from the source file.
///
/// A module can have several of these attributes, and of those of other operations. They give it one set.
///
/// A crate that has tilebake only through another, and has imported this attribute by name, adds the
/// path to it: `crate = "engine::tilebake"`.
#[proc_macro_attribute]
pub fn gemm_kernels(arguments: RustcTokens, item: RustcTokens) -> RustcTokens {
    expand("gemm", arguments.into(), item.into()).into()
}

/// Bakes the kernels of a sparse matrix-vector product into a module, which gains `SET`, `select_spmv`
/// and a constant: `SPMV`, or its `name` in capitals.
///
/// The arguments are the keys of one `[[spmv]]` table, as in `arch = "sm80", storage = "f16"`.
/// `tuning` and `manifest` are as for [`macro@gemm_kernels`].
#[proc_macro_attribute]
pub fn spmv_kernels(arguments: RustcTokens, item: RustcTokens) -> RustcTokens {
    expand("spmv", arguments.into(), item.into()).into()
}

/// Bakes the kernels of an elementwise transform into a module, which gains `SET`, `select_transform`
/// and a constant: `TRANSFORM`, or its `name` in capitals.
///
/// The arguments are the keys of one `[[transform]]` table, as in
/// `arch = "sm80", dtype = "f32", expression = |a: Scalar, x, y| a * x + y`. `tuning` and `manifest`
/// are as for [`macro@gemm_kernels`].
#[proc_macro_attribute]
pub fn transform_kernels(arguments: RustcTokens, item: RustcTokens) -> RustcTokens {
    expand("transform", arguments.into(), item.into()).into()
}

/// Bakes the kernels of a fused attention into a module, which gains `SET`, `select_attention` and a
/// constant: `ATTENTION`, or its `name` in capitals.
///
/// The arguments are the keys of one `[[attention]]` table, as in
/// `arch = "sm80", dtype = "bf16", heads = 32, kv_heads = 8, head_dim = 128`. `tuning` and `manifest`
/// are as for [`macro@gemm_kernels`].
#[proc_macro_attribute]
pub fn attention_kernels(arguments: RustcTokens, item: RustcTokens) -> RustcTokens {
    expand("attention", arguments.into(), item.into()).into()
}

/// Bakes the routing of a mixture of experts into a module, which gains `SET` and a constant: `ROUTING`,
/// or its `name` in capitals.
///
/// The arguments are the keys of one `[[routing]]` table, as in
/// `arch = "sm80", dtype = "bf16", experts = 128, top_k = 8`. `manifest` is as for [`macro@gemm_kernels`].
#[proc_macro_attribute]
pub fn routing_kernels(arguments: RustcTokens, item: RustcTokens) -> RustcTokens {
    expand("routing", arguments.into(), item.into()).into()
}

/// Bakes the kernels that look up rows of quantised weights into a module, which gains `SET`.
///
/// The arguments are the keys of one `[[lookup]]` table, as in
/// `arch = "sm80", dtype = "bf16", weights = "q6_k"`. `manifest` is as for [`macro@gemm_kernels`].
#[proc_macro_attribute]
pub fn lookup_kernels(arguments: RustcTokens, item: RustcTokens) -> RustcTokens {
    expand("lookup", arguments.into(), item.into()).into()
}

/// `operation` is the attribute's name without `_kernels`.
fn expand(operation: &'static str, arguments: TokenStream, item: TokenStream) -> TokenStream {
    match (|input: ParseStream<'_>| Module::parse(operation, input)).parse2(item.clone()) {
        Ok(mut module) => {
            let mut declarations = vec![(operation, arguments, Span::call_site())];
            declarations.extend(module.take_declarations());
            module.with_items(fill(declarations))
        }
        Err(error) => TokenStream::from_iter([error.into_compile_error(), item]),
    }
}

fn fill(declarations: Vec<Declaration>) -> TokenStream {
    let mut root = root::found();
    let items = Arguments::parse(declarations).and_then(|mut arguments| {
        if let Some(given) = root::given(&mut arguments)? {
            root = Ok(given);
        }
        bake(arguments, &root.clone()?)
    });
    // After a mistake the module still has its items, so that their uses add no more errors.
    items.unwrap_or_else(|error| {
        let error = error.into_compile_error();
        let root = root.ok().and_then(|root| root.parse::<TokenStream>().ok()).into_iter();
        quote!(#error #(#root::__kernel_module! { placeholder } #root::__cpu_module! { placeholder })*)
    })
}

fn bake(arguments: Arguments, root: &str) -> Result<TokenStream> {
    if let Some(manifest) = arguments.fields().find(|field| field.key == "manifest") {
        return bake_manifest(&arguments, manifest, root);
    }
    let mut set = KernelSet::from_attributes(arguments.attributes()).map_err(|mistake| {
        mistake
            .on_tokens
            .unwrap_or_else(|| Error::new(arguments.span(mistake.place), mistake.message))
    })?;
    let mut span = Span::call_site();
    if let Some(tuning) = arguments.fields().find(|field| field.key == "tuning") {
        span = arguments.span(tuning.node.place);
        let written = set.tuning_file().unwrap_or_default().to_owned();
        let path = locate("tuning file", &written, span)?;
        set.tune_from(&path, &written).map_err(|error| Error::new(span, error))?;
    }
    items(&set, None, span, root)
}

fn bake_manifest(arguments: &Arguments, manifest: &Field, root: &str) -> Result<TokenStream> {
    if arguments.attributes().len() > 1 {
        let message = "`manifest` stands alone; move the module's other attributes into the file";
        return Err(Error::new(arguments.span(manifest.place), message));
    }
    if let Some(other) = arguments.fields().find(|field| field.place != manifest.place) {
        let message = format!("`manifest` stands alone; move `{}` into the file", other.key);
        return Err(Error::new(arguments.span(other.place), message));
    }
    let span = arguments.span(manifest.node.place);
    let Value::Text(written) = &manifest.node.value else {
        return Err(Error::new(span, "expected one path, such as \"kernels.toml\""));
    };
    let path = locate("manifest", written, span)?;
    let set = internal::read(&path, written).map_err(|error| Error::new(span, error))?;
    if let Some(reason) = set.needs_a_script() {
        return Err(Error::new(span, reason));
    }
    items(&set, Some(&path), span, root)
}

/// `span` is where the files were named.
fn items(set: &KernelSet, manifest: Option<&Path>, span: Span, root: &str) -> Result<TokenStream> {
    let mut items: TokenStream = internal::reroot(&set.to_rust(), root).parse()?;
    // Cargo knows nothing of what a macro reads, unless the expansion includes it.
    for path in manifest.into_iter().chain(set.tuning_path()) {
        let not_text =
            || Error::new(span, "the file's full path is not UTF-8; bake it from build.rs");
        let path = path.to_str().ok_or_else(not_text)?;
        items.extend(quote!(
            const _: &[u8] = ::core::include_bytes!(#path);
        ));
    }
    // A macro has no other way to warn.
    for warning in set.warnings() {
        items.extend(quote_spanned! {span=>
            const _: () = {
                #[deprecated(note = #warning)]
                const TUNING: () = ();
                TUNING
            };
        });
    }
    Ok(items)
}

/// The full path of a file, from the calling crate or else from the calling file.
fn locate(kind: &str, written: &str, span: Span) -> Result<PathBuf> {
    let from_crate = env::var_os("CARGO_MANIFEST_DIR").map(|dir| Path::new(&dir).join(written));
    let from_file = span.unwrap().local_file().and_then(|file| Some(file.parent()?.join(written)));
    let found = from_crate.into_iter().chain(from_file).find(|path| path.exists());
    found.and_then(|path| std::path::absolute(path).ok()).ok_or_else(|| {
        let advice = "give its path from the folder of this crate's Cargo.toml";
        Error::new(span, format!("there is no {kind} `{written}`; {advice}"))
    })
}
