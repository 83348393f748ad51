//! ggml, the library under llama.cpp, loaded at run time.

mod attention;
mod experts;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::{env, ptr};

use anyhow::{Context, Result, ensure};
use libloading::Library;
use tilebake::Weights;

pub use self::attention::{AttentionForm, AttentionWork};
pub use self::experts::ExpertsWork;

/// The path of its CPU backend, `libggml-cpu.so`, which brings the rest.
const VARIABLE: &str = "TILEBAKE_GGML";
const F32: c_int = 0;
const SUCCESS: c_int = 0;

type Handle = *mut c_void;

#[repr(C)]
struct ContextParameters {
    bytes: usize,
    memory: Handle,
    leaves_data_out: bool,
}

macro_rules! functions {
    ($($symbol:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Ggml {
            $($symbol: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
            _library: Library,
        }

        impl Ggml {
            fn new(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: each type is the signature that the headers give the symbol.
                Ok(Self { $($symbol: *unsafe { library.get(stringify!($symbol)) }?,)* _library: library })
            }
        }
    };
}

functions! {
    ggml_version() -> *const c_char;
    ggml_log_set(extern "C" fn(c_int, *const c_char, Handle), Handle);
    ggml_cpu_has_avx2() -> c_int;
    ggml_init(ContextParameters) -> Handle;
    ggml_free(Handle);
    ggml_tensor_overhead() -> usize;
    ggml_graph_overhead_custom(usize, bool) -> usize;
    ggml_new_tensor_2d(Handle, c_int, i64, i64) -> Handle;
    ggml_new_tensor_3d(Handle, c_int, i64, i64, i64) -> Handle;
    ggml_view_3d(Handle, Handle, i64, i64, i64, usize, usize, usize) -> Handle;
    ggml_soft_max_ext(Handle, Handle, Handle, f32, f32) -> Handle;
    ggml_flash_attn_ext(Handle, Handle, Handle, Handle, Handle, f32, f32, f32) -> Handle;
    ggml_reshape_3d(Handle, Handle, i64, i64, i64) -> Handle;
    ggml_top_k(Handle, Handle, c_int) -> Handle;
    ggml_get_rows(Handle, Handle, Handle) -> Handle;
    ggml_soft_max(Handle, Handle) -> Handle;
    ggml_mul_mat_id(Handle, Handle, Handle, Handle) -> Handle;
    ggml_add_id(Handle, Handle, Handle, Handle) -> Handle;
    ggml_swiglu_split(Handle, Handle, Handle) -> Handle;
    ggml_swiglu_oai(Handle, Handle, Handle, f32, f32) -> Handle;
    ggml_mul(Handle, Handle, Handle) -> Handle;
    ggml_add(Handle, Handle, Handle) -> Handle;
    ggml_set_output(Handle);
    ggml_gallocr_new(Handle) -> Handle;
    ggml_gallocr_alloc_graph(Handle, Handle) -> bool;
    ggml_gallocr_free(Handle);
    ggml_nbytes(Handle) -> usize;
    ggml_get_data(Handle) -> Handle;
    ggml_mul_mat(Handle, Handle, Handle) -> Handle;
    ggml_new_graph_custom(Handle, usize, bool) -> Handle;
    ggml_build_forward_expand(Handle, Handle);
    ggml_backend_cpu_init() -> Handle;
    ggml_backend_cpu_reg() -> Handle;
    ggml_backend_cpu_buffer_type() -> Handle;
    ggml_backend_cpu_set_n_threads(Handle, c_int);
    ggml_backend_reg_get_proc_address(Handle, *const c_char) -> Option<unsafe extern "C" fn(Handle) -> *const Handle>;
    ggml_backend_reg_dev_get(Handle, usize) -> Handle;
    ggml_backend_buft_name(Handle) -> *const c_char;
    ggml_backend_alloc_ctx_tensors_from_buft(Handle, Handle) -> Handle;
    ggml_backend_tensor_alloc(Handle, Handle, Handle) -> c_int;
    ggml_backend_supports_op(Handle, Handle) -> bool;
    ggml_backend_tensor_set(Handle, *const c_void, usize, usize);
    ggml_backend_graph_compute(Handle, Handle) -> c_int;
    ggml_backend_buffer_free(Handle);
    ggml_backend_free(Handle);
}

/// Where ggml keeps weights: as they are stored, or repacked for its kernels.
#[derive(Clone, Copy)]
pub struct BufferType {
    handle: Handle,
    pub name: &'static str,
}

/// D = A B for each of several copies of B, with the weights' bytes as GGUF stores them.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub size: [usize; 3],
    pub a: &'a [f32],
    pub weights: Weights,
    pub b: &'a [u8],
    pub copies: usize,
    pub threads: usize,
}

/// One graph of all those products, as a model is one graph. They write to the same D.
pub struct Graph {
    ggml: &'static Ggml,
    graph: Handle,
    backend: Handle,
    d: *const [f32],
    /// What has to be freed, and how, in the order that it was made.
    owned: Vec<(Handle, unsafe extern "C" fn(Handle))>,
}

impl Ggml {
    /// The library, which stays for good since it has threads, or why there is none.
    pub fn get() -> Result<&'static Self, &'static str> {
        static LOADED: OnceLock<Result<Ggml, String>> = OnceLock::new();
        let loaded = LOADED.get_or_init(|| Self::load().map_err(|error| format!("{error:#}")));
        loaded.as_ref().map_err(String::as_str)
    }

    fn load() -> Result<Self> {
        let path = env::var_os(VARIABLE)
            .with_context(|| format!("set {VARIABLE} to a native build's libggml-cpu"))?;
        // SAFETY: the library is trusted to be ggml.
        let library = unsafe { Library::new(&path) }
            .with_context(|| format!("cannot load {VARIABLE}, `{}`", path.display()))?;
        let ggml = Self::new(library).context("that library is not ggml's CPU backend")?;
        #[cfg(target_arch = "x86_64")]
        ensure!(
            // SAFETY: it takes nothing.
            unsafe { (ggml.ggml_cpu_has_avx2)() } != 0 || !is_x86_feature_detected!("avx2"),
            "that ggml was built without AVX2, so it is no yardstick; build it with GGML_NATIVE"
        );
        // It would log each tensor that it repacks.
        extern "C" fn ignore(_: c_int, _: *const c_char, _: Handle) {}
        // SAFETY: the callback reads none of its arguments.
        unsafe { (ggml.ggml_log_set)(ignore, ptr::null_mut()) };
        Ok(ggml)
    }

    pub fn description(&self) -> String {
        // SAFETY: it returns a static C string.
        format!("ggml {}", unsafe { CStr::from_ptr((self.ggml_version)()) }.to_string_lossy())
    }

    /// The plain one, and then any that repack.
    pub fn buffer_types(&'static self) -> Vec<BufferType> {
        // SAFETY: the registry and its device are static, and the list ends with a null.
        unsafe {
            let registry = (self.ggml_backend_cpu_reg)();
            let name = c"ggml_backend_dev_get_extra_bufts";
            let list = (self.ggml_backend_reg_get_proc_address)(registry, name.as_ptr())
                .map(|extras| extras((self.ggml_backend_reg_dev_get)(registry, 0)));
            let extras = list.into_iter().flat_map(|list| {
                (0..).map(move |nth| list.add(nth).read()).take_while(|own| !own.is_null())
            });
            let named = |handle| {
                let name = CStr::from_ptr((self.ggml_backend_buft_name)(handle)).to_str();
                BufferType { handle, name: name.unwrap_or_default() }
            };
            [(self.ggml_backend_cpu_buffer_type)()].into_iter().chain(extras).map(named).collect()
        }
    }

    /// Nothing if ggml lacks the format, or cannot multiply it from that type of buffer.
    pub fn graph(&'static self, work: Work<'_>, buffer: BufferType) -> Result<Option<Graph>> {
        let Work { size: [m, n, k], a, b, copies, .. } = work;
        let Some(type_id) = type_id(work.weights, k) else { return Ok(None) };
        let nodes = copies + 1;
        let (graph, backend, d) = (ptr::null_mut(), ptr::null_mut(), ptr::from_ref(&[][..]));
        let mut own = Graph { ggml: self, graph, backend, d, owned: Vec::new() };
        // SAFETY: each context has room for the tensors and the graph, each handle is checked as it is
        // made, and data is copied only after its length has been checked.
        unsafe {
            let bytes = (nodes + 1) * (self.ggml_tensor_overhead)()
                + (self.ggml_graph_overhead_custom)(nodes, false);
            let mut context = || {
                let memory = ptr::null_mut();
                let made =
                    (self.ggml_init)(ContextParameters { bytes, memory, leaves_data_out: true });
                own.keep(made, self.ggml_free)
            };
            let [of_weights, of_rest] = [context()?, context()?];
            let matrix = |context, type_id, rows: usize| {
                (self.ggml_new_tensor_2d)(context, type_id, k as i64, rows as i64)
            };
            let mut allocate = |context, buffer_type| {
                let made = (self.ggml_backend_alloc_ctx_tensors_from_buft)(context, buffer_type);
                own.keep(made, self.ggml_backend_buffer_free)
            };
            let weights: Vec<_> = (0..copies).map(|_| matrix(of_weights, type_id, n)).collect();
            let x = matrix(of_rest, F32, m);
            let first = (self.ggml_mul_mat)(of_rest, weights[0], x);
            allocate(of_weights, buffer.handle)?;
            let plain = allocate(of_rest, (self.ggml_backend_cpu_buffer_type)())?;
            own.backend = own.keep((self.ggml_backend_cpu_init)(), self.ggml_backend_free)?;
            if !(self.ggml_backend_supports_op)(own.backend, first) {
                return Ok(None);
            }
            let lengths = [weights[0], x].map(|tensor| (self.ggml_nbytes)(tensor));
            ensure!(lengths == [b.len(), size_of_val(a)], "ggml's tensors have other lengths");
            (self.ggml_backend_tensor_set)(x, a.as_ptr().cast(), 0, size_of_val(a));
            (self.ggml_backend_cpu_set_n_threads)(own.backend, work.threads as c_int);

            let d = (self.ggml_get_data)(first);
            own.d = ptr::slice_from_raw_parts(d.cast(), m * n);
            own.graph = (self.ggml_new_graph_custom)(of_rest, nodes, false);
            for (nth, &tensor) in weights.iter().enumerate() {
                (self.ggml_backend_tensor_set)(tensor, b.as_ptr().cast(), 0, b.len());
                let product =
                    if nth == 0 { first } else { (self.ggml_mul_mat)(of_rest, tensor, x) };
                let is_placed =
                    nth == 0 || (self.ggml_backend_tensor_alloc)(plain, product, d) == SUCCESS;
                ensure!(is_placed, "ggml could not place a product");
                (self.ggml_build_forward_expand)(own.graph, product);
            }
        }
        Ok(Some(own))
    }
}

impl Graph {
    fn keep(&mut self, handle: Handle, free: unsafe extern "C" fn(Handle)) -> Result<Handle> {
        ensure!(!handle.is_null(), "ggml ran out of memory");
        self.owned.push((handle, free));
        Ok(handle)
    }

    /// Computes every product, and gives D.
    pub fn run(&mut self) -> Result<&[f32]> {
        // SAFETY: the graph is whole, and a run that succeeds has written all of D.
        unsafe {
            let status = (self.ggml.ggml_backend_graph_compute)(self.backend, self.graph);
            ensure!(status == SUCCESS, "ggml_backend_graph_compute returned {status}");
            Ok(&*self.d)
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: each handle is live, and of the kind that its function frees.
        self.owned.iter().rev().for_each(|&(handle, free)| unsafe { free(handle) });
    }
}

/// Its number in GGUF, if there is one for rows of k. There, an NVFP4 block has 64 weights.
fn type_id(weights: Weights, k: usize) -> Option<c_int> {
    use Weights::{Mxfp4, Nvfp4, Q4_0, Q4_1, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};
    let formats = [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q4K, Q5K, Q6K, Mxfp4, Nvfp4];
    let mut ids = formats.into_iter().zip([2, 3, 6, 7, 8, 12, 13, 14, 39, 40]);
    ids.find(|&(own, _)| own == weights && (own != Nvfp4 || k.is_multiple_of(64))).map(|own| own.1)
}
