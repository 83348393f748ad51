//! Running ptxas and nvdisasm.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use elf::ElfBytes;
use elf::abi::STT_FUNC;
use elf::endian::LittleEndian;
use tempfile::TempDir;
use tilebake_build::internal::Ptxas;

/// The one that a build with `cubins` would run.
pub static PTXAS: LazyLock<Ptxas> = LazyLock::new(|| Ptxas::find().unwrap());

const INSTRUCTION_BYTES: usize = 16;

/// Each instruction without its predicate, by address.
pub type Sass = Vec<(u32, String)>;

/// What ptxas made of a module with one kernel.
#[derive(Clone)]
pub struct Assembly {
    pub log: String,
    instructions: Vec<u8>,
    /// The functions that it leaves for the driver to supply.
    pub imports: Vec<String>,
}

pub fn directive<'a>(ptx: &'a str, name: &str) -> &'a str {
    ptx.lines().find_map(|line| line.strip_prefix(name)).unwrap()
}

/// The GPUs from Turing on that this release knows, each as the number in its `sm_` name.
pub fn known_gpus() -> Vec<u32> {
    let help = Command::new(PTXAS.path()).arg("--help").output().unwrap().stdout;
    let help = String::from_utf8(help).unwrap();
    let numbers = help.split('\'').filter_map(|word| word.strip_prefix("sm_")?.parse().ok());
    let mut gpus: Vec<_> = numbers.filter(|&gpu| gpu >= 75).collect();
    gpus.sort_unstable();
    gpus.dedup();
    assert!(gpus.contains(&90), "no list of targets in {help}");
    gpus
}

/// The error is the log.
type Outcome = Result<Assembly, String>;

/// Several tests ask for a module on its own target, so that is assembled once.
pub fn assemble(ptx: &str, target: &str) -> Outcome {
    static KEPT: Mutex<BTreeMap<String, Arc<OnceLock<Outcome>>>> = Mutex::new(BTreeMap::new());
    if !ptx.contains(&format!(".target {target}\n")) {
        return run_ptxas(ptx, target);
    }
    let kept = Arc::clone(KEPT.lock().unwrap().entry(ptx.to_owned()).or_default());
    kept.get_or_init(|| run_ptxas(ptx, target)).clone()
}

fn run_ptxas(ptx: &str, target: &str) -> Outcome {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("k.ptx"), ptx).unwrap();
    let output = Command::new(PTXAS.path())
        .args(["-v", "-arch", target, "k.ptx", "-o", "k.cubin"])
        .current_dir(&folder)
        .output()
        .unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    if !output.status.success() {
        return Err(format!("{}: {log}", output.status));
    }

    let cubin = fs::read(folder.path().join("k.cubin")).unwrap();
    let cubin = ElfBytes::<LittleEndian>::minimal_parse(&cubin).unwrap();
    let entry = directive(ptx, ".visible .entry ").split('(').next().unwrap();
    let text = cubin.section_header_by_name(&format!(".text.{entry}")).unwrap().unwrap();
    let (symbols, names) = cubin.symbol_table().unwrap().unwrap();
    let imports = symbols
        .iter()
        .filter(|symbol| symbol.is_undefined() && symbol.st_symtype() == STT_FUNC)
        .map(|symbol| names.get(symbol.st_name as usize).unwrap().to_owned())
        .collect();
    Ok(Assembly { log, instructions: cubin.section_data(&text).unwrap().0.to_vec(), imports })
}

/// nvdisasm takes longer to start than to read a kernel, so it gets them all as one run of instructions.
pub fn disassemble(kernels: &[&Assembly], target: &str) -> Vec<Sass> {
    let folder = TempDir::new().unwrap();
    let all: Vec<_> = kernels.iter().flat_map(|kernel| &kernel.instructions).copied().collect();
    fs::write(folder.path().join("all.bin"), &all).unwrap();
    let output = Command::new("nvdisasm")
        .args(["--no-dataflow", "--binary", &target.replace("sm_", "SM"), "all.bin"])
        .current_dir(&folder)
        .output()
        .expect("nvdisasm is not on PATH");

    let instruction = |line: &str| {
        let (address, rest) = line.trim().strip_prefix("/*")?.split_once("*/")?;
        let words = rest.split_once(';')?.0.split_whitespace();
        let words: Vec<_> = words.filter(|word| !word.starts_with('@')).collect();
        Some((u32::from_str_radix(address, 16).ok()?, words.join(" ")))
    };
    let code: Sass =
        str::from_utf8(&output.stdout).unwrap().lines().filter_map(instruction).collect();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert_eq!(code.len(), all.len() / INSTRUCTION_BYTES, "instructions for {target}: {complaint}");
    let mut code = code.into_iter();
    let own = |kernel: &&Assembly| {
        code.by_ref().take(kernel.instructions.len() / INSTRUCTION_BYTES).collect()
    };
    kernels.iter().map(own).collect()
}

/// The machine code of one module.
pub fn machine_code(ptx: &str, target: &str) -> Sass {
    disassemble(&[&assemble(ptx, target).unwrap()], target).remove(0)
}
