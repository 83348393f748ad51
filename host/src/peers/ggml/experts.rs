//! A layer of experts as ggml's graph, from the router's logits to the weighted sum.
//!
//! It has the fewest steps that llama.cpp knows: gate and up are one tensor, and the softmax is over
//! the chosen logits alone.

use std::ffi::c_int;
use std::ptr;

use anyhow::{Context, Result, ensure};
use tilebake::{Routing, Weights};

use super::{BufferType, ContextParameters, F32, Ggml, Graph, Handle, type_id};

const BF16: c_int = 30;
/// gpt-oss's slope of the sigmoid, and its limit.
const CLAMPED_SWIGLU: [f32; 2] = [1.702, 7.0];

/// One layer, once for each of several routings. Pairs are for gate and up together, and for down.
#[derive(Clone, Copy)]
pub struct ExpertsWork<'a> {
    pub routing: Routing,
    /// The columns of gate, and of up.
    pub hidden: usize,
    /// Nothing for bf16.
    pub weights: Option<Weights>,
    /// Each expert's bytes as GGUF stores them.
    pub matrices: [&'a [&'a [u8]]; 2],
    /// With them, the layer is gpt-oss's, which also clamps.
    pub biases: Option<[&'a [f32]; 2]>,
    pub x: &'a [f32],
    pub logits: &'a [Vec<f32>],
    pub threads: usize,
}

impl Ggml {
    /// Its run gives the sums of the last routing. Nothing if ggml cannot multiply the weights from that
    /// type of buffer.
    pub fn experts(
        &'static self,
        work: ExpertsWork<'_>,
        buffer: BufferType,
    ) -> Result<Option<Graph>> {
        let ExpertsWork { routing, hidden, .. } = work;
        let format = work.weights.map_or(Some(BF16), |weights| type_id(weights, routing.width()));
        let format = format.context("ggml lacks the format")?;
        let [tokens, width, experts] = [routing.tokens(), routing.width(), routing.experts()];
        let nodes = (32 + 2 * routing.top_k()) * work.logits.len();
        let (graph, backend, d) = (ptr::null_mut(), ptr::null_mut(), ptr::from_ref(&[][..]));
        let mut own = Graph { ggml: self, graph, backend, d, owned: Vec::new() };
        // SAFETY: each context has room for the tensors and the graph, each allocation is checked as it
        // is made, and data is copied only after its length has been checked.
        unsafe {
            let bytes = nodes * (self.ggml_tensor_overhead)()
                + (self.ggml_graph_overhead_custom)(nodes, false);
            let mut context = || {
                let parameters =
                    ContextParameters { bytes, memory: ptr::null_mut(), leaves_data_out: true };
                own.keep((self.ggml_init)(parameters), self.ggml_free)
            };
            let [of_weights, of_inputs, of_steps] = [context()?, context()?, context()?];
            let tensor = |context, type_id, [a, b, c]: [usize; 3]| {
                (self.ggml_new_tensor_3d)(context, type_id, a as i64, b as i64, c as i64)
            };
            let sides = [[width, 2 * hidden], [hidden, width]];
            let operands = Operands {
                x: tensor(of_inputs, F32, [width, 1, tokens]),
                matrices: sides.map(|[k, n]| tensor(of_weights, format, [k, n, experts])),
                biases: work
                    .biases
                    .map(|_| sides.map(|[_, n]| tensor(of_inputs, F32, [n, experts, 1]))),
            };
            let logits = work.logits.iter().map(|_| tensor(of_inputs, F32, [experts, tokens, 1]));
            let logits = Vec::from_iter(logits);
            let plain = (self.ggml_backend_cpu_buffer_type)();
            for (context, buffer_type) in [(of_weights, buffer.handle), (of_inputs, plain)] {
                let made = (self.ggml_backend_alloc_ctx_tensors_from_buft)(context, buffer_type);
                own.keep(made, self.ggml_backend_buffer_free)?;
            }
            own.backend = own.keep((self.ggml_backend_cpu_init)(), self.ggml_backend_free)?;
            (self.ggml_backend_cpu_set_n_threads)(own.backend, work.threads as c_int);

            own.graph = (self.ggml_new_graph_custom)(of_steps, nodes, false);
            let mut sums = ptr::null_mut();
            for &logits in &logits {
                let products;
                (sums, products) = self.layer(of_steps, &work, &operands, logits);
                if !products.iter().all(|&step| (self.ggml_backend_supports_op)(own.backend, step))
                {
                    return Ok(None);
                }
                (self.ggml_set_output)(sums);
                (self.ggml_build_forward_expand)(own.graph, sums);
            }
            let allocator = own.keep((self.ggml_gallocr_new)(plain), self.ggml_gallocr_free)?;
            ensure!(
                (self.ggml_gallocr_alloc_graph)(allocator, own.graph),
                "ggml ran out of memory"
            );
            own.d = ptr::slice_from_raw_parts((self.ggml_get_data)(sums).cast(), tokens * width);

            let biases =
                operands.biases.into_iter().flatten().zip(work.biases.into_iter().flatten());
            let logits = logits.into_iter().zip(work.logits.iter().map(Vec::as_slice));
            for (tensor, values) in logits.chain(biases).chain([(operands.x, work.x)]) {
                self.fill(tensor, values)?;
            }
            for (tensor, each) in operands.matrices.into_iter().zip(work.matrices) {
                self.fill(tensor, &each.concat())?;
            }
        }
        Ok(Some(own))
    }

    /// The tensor must have memory.
    unsafe fn fill<T>(&self, tensor: Handle, data: &[T]) -> Result<()> {
        // SAFETY: as the caller promises, and it is as long as the data.
        unsafe {
            ensure!(
                (self.ggml_nbytes)(tensor) == size_of_val(data),
                "ggml's tensor has another length"
            );
            (self.ggml_backend_tensor_set)(tensor, data.as_ptr().cast(), 0, size_of_val(data));
        }
        Ok(())
    }

    /// Its sums, and its two products. The context must have room, and the operands the work's sides.
    unsafe fn layer(
        &self,
        context: Handle,
        work: &ExpertsWork<'_>,
        &Operands { x, matrices, biases }: &Operands,
        logits: Handle,
    ) -> (Handle, [Handle; 2]) {
        let ExpertsWork { routing, hidden, .. } = *work;
        let [tokens, width, top_k] = [routing.tokens(), routing.width(), routing.top_k()];
        // SAFETY: as the caller promises, and every view lies inside its tensor.
        unsafe {
            let reshape = |tensor, [a, b]: [usize; 2], c: usize| {
                (self.ggml_reshape_3d)(context, tensor, a as i64, b as i64, c as i64)
            };
            // Of a tensor that has a row of `pitch` values for each slot.
            let view = |tensor, [columns, slots]: [usize; 2], pitch: usize, first: usize| {
                let [row, token, first] =
                    [pitch, pitch * top_k, first].map(|len| len * size_of::<f32>());
                (self.ggml_view_3d)(
                    context,
                    tensor,
                    columns as i64,
                    slots as i64,
                    tokens as i64,
                    row,
                    token,
                    first,
                )
            };
            let ids = (self.ggml_top_k)(context, logits, top_k as c_int);
            let chosen =
                (self.ggml_get_rows)(context, reshape(logits, [1, routing.experts()], tokens), ids);
            let weights = (self.ggml_soft_max)(context, reshape(chosen, [top_k, tokens], 1));
            let with_bias = |product, which: usize| {
                biases.map_or(product, |biases| {
                    (self.ggml_add_id)(context, product, biases[which], ids)
                })
            };

            let first = (self.ggml_mul_mat_id)(context, matrices[0], x, ids);
            let both = with_bias(first, 0);
            let [gate, up] =
                [0, hidden].map(|first| view(both, [hidden, top_k], 2 * hidden, first));
            let [slope, limit] = CLAMPED_SWIGLU;
            let gated = match biases {
                Some(_) => (self.ggml_swiglu_oai)(context, gate, up, slope, limit),
                None => (self.ggml_swiglu_split)(context, gate, up),
            };
            let second = (self.ggml_mul_mat_id)(context, matrices[1], gated, ids);
            let terms = (self.ggml_mul)(
                context,
                with_bias(second, 1),
                reshape(weights, [1, top_k], tokens),
            );
            let term = |slot| view(terms, [width, 1], width, slot * width);
            let sums =
                (1..top_k).fold(term(0), |sum, slot| (self.ggml_add)(context, sum, term(slot)));
            (sums, [first, second])
        }
    }
}

/// The tensors that every routing shares.
struct Operands {
    x: Handle,
    matrices: [Handle; 2],
    biases: Option<[Handle; 2]>,
}
