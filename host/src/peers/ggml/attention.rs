//! Causal attention as ggml's graphs, each operand in the layout that suits it best.

use std::ffi::c_int;
use std::{ptr, slice};

use anyhow::{Result, ensure};
use tilebake::{Attention, f16};

use super::{ContextParameters, F32, Ggml, Graph, Handle};

const F16: c_int = 1;
/// llama.cpp takes a prompt in parts of so many tokens, each over only the keys up to its end.
const PART_TOKENS: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AttentionForm {
    Flash,
    ThreeSteps,
}

impl AttentionForm {
    pub const ALL: [Self; 2] = [Self::Flash, Self::ThreeSteps];

    pub fn name(self) -> &'static str {
        match self {
            Self::Flash => "ggml_flash_attn_ext",
            Self::ThreeSteps => "ggml in three steps",
        }
    }
}

/// One sequence in dense buffers, once for each of several copies of its cache.
#[derive(Clone, Copy)]
pub struct AttentionWork<'a> {
    pub attention: Attention,
    pub q: &'a [f16],
    pub k: &'a [f16],
    pub v: &'a [f16],
    pub copies: usize,
    pub threads: usize,
}

pub struct AttentionGraph {
    graph: Graph,
    form: AttentionForm,
    attention: Attention,
    /// The result of each part for the last copy, and its tokens.
    parts: Vec<(Handle, usize)>,
}

/// The elements of a tensor with these sides, the innermost first.
fn tensor_data<T>([a, b, c]: [usize; 3], element: impl Fn(usize, usize, usize) -> T) -> Vec<T> {
    (0..a * b * c).map(|at| element(at % a, at / a % b, at / a / b)).collect()
}

impl Ggml {
    pub fn attention(
        &'static self,
        work: AttentionWork<'_>,
        form: AttentionForm,
    ) -> Result<AttentionGraph> {
        let AttentionWork { attention, copies, .. } = work;
        let [tokens, keys] = [attention.tokens(), attention.max_keys()];
        let [depth, heads, kv_heads] =
            [attention.head_dim(), attention.heads(), attention.kv_heads()];
        let is_flash = form == AttentionForm::Flash;
        let nodes = 16 * copies * tokens.div_ceil(PART_TOKENS);
        let (graph, backend, d) = (ptr::null_mut(), ptr::null_mut(), ptr::from_ref(&[][..]));
        let mut own = Graph { ggml: self, graph, backend, d, owned: Vec::new() };
        let mut parts = Vec::new();
        // SAFETY: each context has room for the tensors and the graph, each allocation is checked as it
        // is made, and each tensor is given data of the sides and the type that it was made with.
        unsafe {
            let bytes = nodes * (self.ggml_tensor_overhead)()
                + (self.ggml_graph_overhead_custom)(nodes, false);
            let mut context = || {
                let parameters =
                    ContextParameters { bytes, memory: ptr::null_mut(), leaves_data_out: true };
                own.keep((self.ggml_init)(parameters), self.ggml_free)
            };
            let [of_inputs, of_steps] = [context()?, context()?];
            let tensor = |type_id, [a, b, c]: [usize; 3]| {
                (self.ggml_new_tensor_3d)(of_inputs, type_id, a as i64, b as i64, c as i64)
            };
            let view = |whole, [a, b, c]: [usize; 3], [row, rows]: [usize; 2]| {
                let row_bytes = row * size_of::<f16>();
                (self.ggml_view_3d)(
                    of_steps,
                    whole,
                    a as i64,
                    b as i64,
                    c as i64,
                    row_bytes,
                    rows * row_bytes,
                    0,
                )
            };
            let k_sides = [depth, keys, kv_heads];
            let v_sides = if is_flash { k_sides } else { [keys, depth, kv_heads] };
            let caches = Vec::from_iter(
                (0..copies).map(|_| [k_sides, v_sides].map(|sides| tensor(F16, sides))),
            );
            let inputs = Vec::from_iter((0..tokens).step_by(PART_TOKENS).map(|first| {
                let len = PART_TOKENS.min(tokens - first);
                let seen = keys - tokens + first + len;
                ([first, len, seen], tensor(F32, [depth, len, heads]), tensor(F16, [seen, len, 1]))
            }));
            let buffer_type = (self.ggml_backend_cpu_buffer_type)();
            let buffer = (self.ggml_backend_alloc_ctx_tensors_from_buft)(of_inputs, buffer_type);
            own.keep(buffer, self.ggml_backend_buffer_free)?;

            let at = |column, key, head| (key * kv_heads + head) * depth + column;
            let k = tensor_data(k_sides, |column, key, head| work.k[at(column, key, head)]);
            let v = tensor_data(v_sides, |a, b, head| {
                work.v[if is_flash { at(a, b, head) } else { at(b, a, head) }]
            });
            for &[k_tensor, v_tensor] in &caches {
                self.set(k_tensor, &k);
                self.set(v_tensor, &v);
            }
            own.graph = (self.ggml_new_graph_custom)(of_steps, nodes, false);
            for &([first, len, seen], q, mask) in &inputs {
                let query = |column: usize, token: usize, head: usize| {
                    work.q[((first + token) * heads + head) * depth + column].to_f32()
                };
                self.set(q, &tensor_data([depth, len, heads], query));
                let bias = |key, token, _| {
                    if key + len <= seen + token { f16::ZERO } else { f16::NEG_INFINITY }
                };
                self.set(mask, &tensor_data([seen, len, 1], bias));
                let mut result = ptr::null_mut();
                for &[k, v] in &caches {
                    let k = view(k, [depth, seen, kv_heads], [depth, keys]);
                    result = if is_flash {
                        let v = view(v, [depth, seen, kv_heads], [depth, keys]);
                        (self.ggml_flash_attn_ext)(
                            of_steps,
                            q,
                            k,
                            v,
                            mask,
                            attention.scale(),
                            0.0,
                            0.0,
                        )
                    } else {
                        let scores = (self.ggml_mul_mat)(of_steps, k, q);
                        let weights = (self.ggml_soft_max_ext)(
                            of_steps,
                            scores,
                            mask,
                            attention.scale(),
                            0.0,
                        );
                        (self.ggml_mul_mat)(
                            of_steps,
                            view(v, [seen, depth, kv_heads], [keys, depth]),
                            weights,
                        )
                    };
                    (self.ggml_set_output)(result);
                    (self.ggml_build_forward_expand)(own.graph, result);
                }
                parts.push((result, len));
            }
            let allocator =
                own.keep((self.ggml_gallocr_new)(buffer_type), self.ggml_gallocr_free)?;
            ensure!(
                (self.ggml_gallocr_alloc_graph)(allocator, own.graph),
                "ggml ran out of memory"
            );
            own.backend = own.keep((self.ggml_backend_cpu_init)(), self.ggml_backend_free)?;
            (self.ggml_backend_cpu_set_n_threads)(own.backend, work.threads as c_int);
        }
        Ok(AttentionGraph { graph: own, form, attention, parts })
    }

    /// The tensor must have memory for exactly these elements.
    unsafe fn set<T>(&self, tensor: Handle, data: &[T]) {
        // SAFETY: as the caller promises.
        unsafe {
            (self.ggml_backend_tensor_set)(tensor, data.as_ptr().cast(), 0, size_of_val(data))
        }
    }
}

impl AttentionGraph {
    pub fn run(&mut self) -> Result<()> {
        self.graph.run().map(drop)
    }

    /// `[tokens, heads, head_dim]`, after a run.
    pub fn output(&self) -> Vec<f32> {
        let [depth, heads] = [self.attention.head_dim(), self.attention.heads()];
        let of_part = |&(tensor, len): &(Handle, usize)| {
            // SAFETY: it is an output of so many f32, in a buffer that the graph keeps.
            let data: &[f32] = unsafe {
                slice::from_raw_parts(
                    (self.graph.ggml.ggml_get_data)(tensor).cast(),
                    depth * heads * len,
                )
            };
            tensor_data([depth, heads, len], |column, head, token| {
                let row = if self.form == AttentionForm::Flash {
                    token * heads + head
                } else {
                    head * len + token
                };
                data[row * depth + column]
            })
        };
        self.parts.iter().flat_map(of_part).collect()
    }
}
