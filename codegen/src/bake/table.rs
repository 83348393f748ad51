//! One operation's part of a set, from its entries to its kernel table.

use std::any::Any;
use std::fmt::Debug;

use tilebake_dispatch::internal::{GpuKey, IndexEntry, KernelTable, TunedEntry};

use super::cubin::{self, Assembled, KernelInfo};
use super::record::{AnyRecord, Record};
use crate::manifest::{Entry, MAX_KERNELS, Result};
use crate::operation::{self, Declared, Operation, Plan, TableKey};
use crate::ptx::Module;

/// A kernel table whose kernels have not been generated yet.
#[derive(Debug)]
pub(super) struct TableBuilder<O: Operation> {
    pub(super) declared: Declared<O>,
    /// The kernels that are there for `tuned` alone. They follow the declared ones.
    tuned_plans: Vec<Plan<O::Config>>,
    tuned: Vec<TunedEntry<TableKey<O>>>,
}

/// Generates the kernel that tuning would add for a config. This process keeps it for good.
pub fn leak_kernel<O: Operation>(config: O::Config) -> &'static O::Kernel {
    operation::leak::<O>(&O::tuned_plan(config, &config))
}

impl<O: Operation> TableBuilder<O> {
    pub(super) fn new() -> Self {
        Self { declared: Declared::new(), tuned_plans: Vec::new(), tuned: Vec::new() }
    }

    pub(super) fn leak(&self) -> KernelTable<O::Kernel> {
        KernelTable {
            kernels: Vec::leak(self.plans().map(operation::leak::<O>).collect()),
            declared: self.declared.plans.len(),
            index: self.index().leak(),
            tuned: self.tuned().leak(),
        }
    }

    fn index(&self) -> Vec<IndexEntry> {
        let mut index: Vec<_> = self.declared.configs().map_while(O::index_key).zip(0..).collect();
        index.sort_unstable();
        index
    }

    fn tuned(&self) -> Vec<TunedEntry<TableKey<O>>> {
        let mut tuned = self.tuned.clone();
        O::sort_tuned(&mut tuned);
        tuned
    }

    fn plans(&self) -> impl Iterator<Item = &Plan<O::Config>> {
        self.declared.plans.iter().chain(&self.tuned_plans)
    }

    /// The place of a record's kernel in the table, which gains it if need be.
    fn place_winner(&mut self, record: &Record<O>) -> Result<usize, String> {
        let config = record.kernel.config()?;
        let arch = O::resources(&config).arch;
        let capability = record.gpu.capability;
        if !arch.runs_on(capability) {
            return Err(format!("a GPU of capability {capability} does not run {arch}"));
        } else if !O::serves(&config, &record.workload) {
            return Err("its kernel is for other shapes than its problem".to_owned());
        } else if let Some(place) = self.plans().position(|plan| plan.config == config) {
            return Ok(place);
        }
        // Only those are known to have all of the workload's types.
        let is_no_newer = |rival: &&Plan<_>| arch.is_at_least(O::resources(&rival.config).arch);
        let Some(rival) = self.declared.rivals(record.workload, capability).find(is_no_newer)
        else {
            return Err(format!("{arch} is older than any arch that its problem is declared for"));
        };
        let place = self.plans().count();
        if place >= MAX_KERNELS {
            return Err(format!("the set has reached its limit of {MAX_KERNELS} kernels"));
        }
        self.tuned_plans.push(O::tuned_plan(config, &rival.config));
        Ok(place)
    }
}

/// A [`TableBuilder`] of any operation.
pub(super) trait AnyTable: Any + Debug + Send + Sync {
    fn operation(&self) -> &'static str;
    fn declare(&mut self, entry: &Entry<'_>) -> Result<()>;
    /// Adds a record, or says why it cannot. Nothing, if its workload is not declared for its GPU.
    fn tune(&mut self, record: &dyn AnyRecord) -> Option<Result<(), String>>;
    fn kernels(&self) -> Vec<KernelInfo>;
    /// Each kernel's name and module, which is generated when it is reached.
    fn modules(&self) -> Box<dyn Iterator<Item = (String, Module)> + '_>;
    /// Its argument of the runtime's `__kernel_module!`.
    fn source(&self, cubins: Option<&Assembled<'_>>) -> String;
    fn has_cpu(&self) -> bool;
    /// Its field of the runtime's `__cpu_module!`.
    fn cpu_source(&self) -> String;
    fn constants(&self) -> String;
}

impl<O: Operation> AnyTable for TableBuilder<O> {
    fn operation(&self) -> &'static str {
        O::NAME
    }

    fn declare(&mut self, entry: &Entry<'_>) -> Result<()> {
        O::declare(entry, &mut self.declared)?;
        let Some(variant) = entry.cpu_variant() else { return Ok(()) };
        // The entry's constant is the one that it has without its `cpu` table.
        let constants = self.declared.constants.len();
        O::declare(&variant, &mut self.declared)?;
        self.declared.constants.truncate(constants);
        Ok(())
    }

    fn tune(&mut self, record: &dyn AnyRecord) -> Option<Result<(), String>> {
        let record @ &Record::<O> { gpu, workload, split, clock, .. } = record.of::<O>()?;
        self.declared.rivals(workload, gpu.capability).next()?;
        let workload = O::table_key(workload);
        let entry = |kernel| TunedEntry { gpu, workload, kernel, split, basis: clock.basis() };
        Some(self.place_winner(record).map(|kernel| self.tuned.push(entry(kernel))))
    }

    fn kernels(&self) -> Vec<KernelInfo> {
        self.plans().map(info::<O>).collect()
    }

    fn modules(&self) -> Box<dyn Iterator<Item = (String, Module)> + '_> {
        Box::new(self.plans().map(|plan| (O::kernel_name(plan), operation::emit::<O>(plan))))
    }

    fn source(&self, cubins: Option<&Assembled<'_>>) -> String {
        let kernel = |plan: &Plan<O::Config>| {
            let code = cubin::code_source(&info::<O>(plan), &operation::emit::<O>(plan), cubins);
            // A static of its own, so that the linker can drop it.
            format!(
                "    {{ static KERNEL: {} = __generated!({}); &KERNEL }},\n",
                O::KERNEL_TYPE,
                O::kernel_source(plan.config, &code)
            )
        };
        format!(
            "{name}: KernelTable {{\nkernels: &[\n{kernels}],\ndeclared: {declared},\nindex: &{index:?},\n\
             tuned: &const {{ [\n{tuned}] }},\n}},\n",
            name = O::NAME,
            kernels = self.plans().map(kernel).collect::<String>(),
            declared = self.declared.plans.len(),
            index = self.index(),
            tuned = self.tuned().into_iter().map(tuned_source::<O>).collect::<String>(),
        )
    }

    fn has_cpu(&self) -> bool {
        !self.declared.cpu.is_empty()
    }

    fn cpu_source(&self) -> String {
        O::cpu_source(&self.declared.cpu)
    }

    fn constants(&self) -> String {
        self.declared.constants.concat()
    }
}

fn info<O: Operation>(plan: &Plan<O::Config>) -> KernelInfo {
    KernelInfo { name: O::kernel_name(plan), resources: O::resources(&plan.config) }
}

fn tuned_source<O: Operation>(entry: TunedEntry<TableKey<O>>) -> String {
    let TunedEntry { gpu: GpuKey { capability, sms, l2_mib }, workload, kernel, split, basis } =
        entry;
    format!(
        "    TunedEntry {{ gpu: GpuKey {{ capability: Capability::new({capability}), sms: {sms}, l2_mib: {l2_mib} }}, \
         workload: {workload}, kernel: {kernel}, split: Split::{split:?}, basis: Basis::{basis:?} }},\n",
        capability = capability.to_string().replace('.', ", "),
        workload = O::table_key_source(workload),
    )
}
