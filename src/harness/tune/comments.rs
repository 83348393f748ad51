//! Carries what people have written in `tuning.toml` over to its next version.

use std::collections::HashMap;

use tilebake_build::internal::Tuning;

/// One table, or all that stands before the first.
#[derive(Default)]
struct Block {
    /// The comments and blank lines above its header.
    above: String,
    body: String,
}

impl Block {
    /// An entry's header, device and problem, if it is as the tuner writes it.
    fn key(&self) -> String {
        self.body.split_inclusive('\n').take(3).collect()
    }

    /// The same entry as the tuner writes it.
    fn plain(&self) -> Option<Self> {
        let tuning = Tuning::from_toml(&format!("format = 1\n{}[end]", self.body), "").ok()?;
        blocks(&tuning.to_toml()).into_iter().nth(1)
    }
}

fn blocks(text: &str) -> Vec<Block> {
    let (mut blocks, mut block, mut pending) = (Vec::new(), Block::default(), String::new());
    for line in text.lines() {
        let start = line.trim_start().chars().next();
        if start == Some('[') {
            let next = Block { above: std::mem::take(&mut pending), body: String::new() };
            blocks.push(std::mem::replace(&mut block, next));
        }
        pending.extend([line, "\n"]);
        if !matches!(start, None | Some('#')) {
            block.body.extend(pending.drain(..));
        }
    }
    block.body += &pending;
    blocks.push(block);
    blocks
}

/// `new`, which is the tuner's text, with the comments of `old`. Those inside an entry that has been
/// replaced go with it. The caller checks that the result means what `new` does.
pub fn carry_over(old: &str, new: &str) -> String {
    let (old, new) = (blocks(old), blocks(new));
    let ([first, entries @ .., last], [_, fresh @ .., _]) = (&old[..], &new[..]) else {
        return String::new();
    };
    let commented = entries.iter().filter(|own| own.above.contains('#') || own.body.contains('#'));
    let commented: HashMap<_, _> = commented
        .filter_map(|own| own.plain().map(|plain| (plain.key(), (own, plain.body))))
        .collect();
    let entries = fresh.iter().flat_map(|entry| match commented.get(&entry.key()) {
        Some((own, plain)) if *plain == entry.body => [&own.above, &own.body],
        Some((own, _)) => [&own.above, &entry.body],
        None => [&entry.above, &entry.body],
    });
    let parts = [&first.body].into_iter().chain(entries).chain([&last.above, &last.body]);
    parts.map(String::as_str).collect()
}
