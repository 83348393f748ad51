//! Runs a kernel that is broken on purpose next to its correct twin.

use tilebake_emulator::{Fault, FaultKind, Model};

use crate::harness::{Gpu, module_for, run_module, schedules};

/// How a test kernel is launched. Its buffer holds 1, 2, 3 and so on, a word for each thread.
#[derive(Clone, Copy)]
pub struct Shape {
    pub blocks: u32,
    pub threads: u32,
    /// What follows the kernel's parameters.
    pub directives: &'static str,
}

impl Shape {
    pub const fn block(threads: u32) -> Self {
        Self { blocks: 1, threads, directives: "" }
    }

    /// The harness's kernel for sm_90a, with its tile aligned for any swizzle. `%bar` is room for
    /// four mbarriers, `%first` holds in thread 0, and `%b` is the block's index.
    pub fn module(self, body: &str) -> String {
        let bars = ".reg .b32 %bar; .shared .align 8 .b64 bars[4]; mov.u32 %bar, bars;";
        let bars = if body.contains("%bar") || body.contains("bars") { bars } else { "" };
        let prologue = format!(
            ".reg .pred %first; .reg .b32 %b; setp.eq.u32 %first, %t, 0; mov.u32 %b, %ctaid.x; {bars}"
        );
        module_for("8.7", "sm_90a", "", &format!("{prologue}\n{body}"))
            .replacen("buffer)", &format!("buffer) {}", self.directives), 1)
            .replacen(".align 128", ".align 1024", 1)
    }

    pub fn words(self) -> Vec<u32> {
        (1..=self.blocks * self.threads).collect()
    }

    /// The buffer after `body`, which every schedule must agree on.
    #[track_caller]
    pub fn run(self, body: &str) -> Vec<u32> {
        run_module(&self.module(body), self.blocks, self.threads, &self.words())
    }

    /// Runs `body` with `$$` replaced by `good` and then by `bad`, and returns a fault.
    ///
    /// The first must pass and the second must fault as one of `kinds`, under every schedule. The
    /// fault must quote every line marked `// here`, and be at one of them or at one marked
    /// `// or here`.
    #[track_caller]
    pub fn twins(self, kinds: &[FaultKind], body: &str, good: &str, bad: &str) -> Fault {
        self.run(&body.replace("$$", good));
        let ptx = self.module(&body.replace("$$", bad));
        let marked = |marker| (1..).zip(ptx.lines()).filter(move |(_, line)| line.contains(marker));
        // Finding an endless loop takes seconds, and no schedule could hide one.
        let is_slow = kinds == [FaultKind::EndlessLoop] || body.contains("POLL");
        let faults = schedules().take(if is_slow { 1 } else { usize::MAX }).map(|schedule| {
            let gpu = Gpu::scheduled(Model::H100, schedule);
            let outcome = gpu.run(gpu.function(&ptx), self.blocks, self.threads, &self.words());
            let Err(fault) = outcome else { panic!("no fault under {schedule:?} in\n{ptx}") };
            assert!(kinds.contains(&fault.kind()), "{fault}");
            let mut allowed = marked("// here").chain(marked("// or here"));
            assert!(allowed.any(|(line, _)| line == fault.line()), "{fault}");
            for (line, text) in marked("// here") {
                let quote = format!("line {line}: {}", text.trim());
                assert!(fault.to_string().contains(&quote), "{fault}");
            }
            fault
        });
        faults.collect::<Vec<_>>().swap_remove(0)
    }
}

#[track_caller]
pub fn assert_says(fault: &Fault, words: &str) {
    assert!(fault.to_string().contains(words), "{fault}");
}
