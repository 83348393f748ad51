//! What people have put in `tuning.toml` outlasts the tuner.

use std::fs;

use tilebake_build::internal::Tuning;
use tilebake_cli::harness::tune::Store;

use crate::offline::Folder;

const ONE: &str = "arch = 'sm80'\n[[gemm]]\ntiles = '32x32x32'\nshapes = '8x16x64'";
const KEPT: &str = "Kept 1 of the entries";

fn entry(n: usize, band: u32) -> String {
    format!(
        "[[gemm]]\ndevice = {{ name = \"A100\", capability = \"8.0\", sms = 108, l2_mib = 40 }}\n\
         problem = {{ dtype = \"f16\", output = \"f16\", layout = \"nt\", shape = {{ m = \"9..=16\", n = {n}, k = 1024 }} }}\n\
         kernel = {{ arch = \"sm80\", form = \"multistage\", tile = \"32x32x64\", warps = \"2x2\", stages = 3, \
         split = true, order = \"grouped\", band = {band} }}\ngenerator = \"0.1.0\"\nclock = \"offline\"\n"
    )
}

fn file(entries: &str) -> String {
    format!("format = 1\n{entries}[end]\n")
}

fn tuning(entries: &str) -> Tuning {
    Tuning::from_toml(&file(entries), "").unwrap()
}

#[test]
fn an_edited_entry_stays_until_a_fresh_run() {
    let transform = "arch = 'sm80'\n[[transform]]\nexpression = '|x| -x'\nlen = 3000";
    for (manifest, knob) in [(ONE, "band = "), (transform, "threads = ")] {
        let folder = Folder::new(manifest);
        assert!(folder.rehearse("").contains("Wrote tuning.toml"));
        let (tuned, again) = (folder.read("tuning.toml"), folder.rehearse(""));
        assert!(again.contains("tuning.toml is unchanged") && !again.contains("Kept"), "{again}");

        let (before, after) = tuned.split_once(knob).unwrap();
        let edited = format!("{before}{knob}32{}", after.trim_start_matches(char::is_numeric));
        assert_ne!(edited, tuned);
        folder.write("tuning.toml", &edited);
        // With its log, with one that has too few candidates, and with none, as after a pull.
        for options in ["--candidates 3", "--candidates 4", "--measurements elsewhere"] {
            let (ok, said) = folder.run(&format!("tune --rehearse {options}"));
            assert!(ok && said.contains("0 tuned") && said.contains(KEPT), "{said}");
            assert_eq!(folder.read("tuning.toml"), edited);
        }
        assert!(folder.rehearse("--fresh").contains("1 tuned"));
        assert_eq!(folder.read("tuning.toml"), tuned);
    }
}

#[test]
fn its_own_entries_are_restored_and_improved_on() {
    let folder = Folder::new(ONE);
    folder.rehearse("");
    let tuned = folder.read("tuning.toml");
    let generator = format!("generator = \"{}\"", env!("CARGO_PKG_VERSION"));
    for stale in [tuned.replace(&generator, "generator = \"0.0.1\""), tuning("").to_toml()] {
        assert_ne!(stale, tuned);
        folder.write("tuning.toml", &stale);
        assert!(folder.rehearse("").contains("Wrote tuning.toml"));
        assert_eq!(folder.read("tuning.toml"), tuned);
    }
    let (ok, said) = folder.run("tune --rehearse --candidates 5");
    assert!(ok && said.contains("1 tuned"), "{said}");
}

#[test]
fn an_entry_that_changes_while_its_problem_is_timed_stays() {
    let folder = Folder::new("");
    let store = Store(folder.path().join("tuning.toml"));
    store.add(tuning(&entry(1, 8))).unwrap();
    let at_the_start = store.read().unwrap();
    assert!(store.add_if_unchanged(tuning(&entry(1, 4)), &at_the_start).unwrap());
    assert!(!store.add_if_unchanged(tuning(&entry(1, 2)), &at_the_start).unwrap());
    assert_eq!(store.read().unwrap().to_toml(), tuning(&entry(1, 4)).to_toml());
}

#[test]
fn comments_stay_with_their_entries() {
    let folder = Folder::new("");
    let store = Store(folder.path().join("tuning.toml"));
    let inside = entry(4, 8).replace("\ngenerator", "  # by hand\ngenerator");
    let written = format!(
        "# Ours.\nformat = 1\n# Slow.\n{inside}# Ask first.\n{}# Last.\n[end]\n",
        entry(2, 8)
    );
    folder.write("tuning.toml", &written);
    assert!(!store.add(tuning(&entry(2, 8))).unwrap());
    assert_eq!(folder.read("tuning.toml"), written);

    store.add(tuning(&(entry(3, 8) + &entry(2, 4)))).unwrap();
    let (second, third) = (entry(2, 4), entry(3, 8));
    assert_eq!(
        folder.read("tuning.toml"),
        format!(
            "# Ours.\nformat = 1\n# Ask first.\n{second}\n{third}# Slow.\n{inside}# Last.\n[end]\n"
        )
    );
}

#[test]
fn any_additions_leave_the_entries_that_a_merge_gives() {
    let (folder, mut rng) = (Folder::new(""), fastrand::Rng::with_seed(1));
    let (store, mut expected) = (Store(folder.path().join("tuning.toml")), Tuning::default());
    for turn in 0..40 {
        let new = tuning(&entry(rng.usize(1..12), 1 << rng.u32(..4)));
        expected.merge(new.clone());
        store.add(new).unwrap();
        let text = folder.read("tuning.toml");
        assert_eq!(store.read().unwrap().to_toml(), expected.to_toml());
        assert_eq!(text.matches("# note").count(), turn);
        let headers: Vec<_> = text.match_indices("\n[").map(|(at, _)| at).collect();
        let (before, after) = text.split_at(rng.choice(headers).unwrap());
        folder.write("tuning.toml", &format!("{before}\n# note{after}"));
    }
}

#[test]
fn a_merge_that_no_build_could_read_is_refused() {
    let folder = Folder::new("");
    let name = "A".repeat(1 << 20);
    for half in [0, 1] {
        let entries: String =
            (1..=9).map(|n| entry(9 * half + n, 8).replace("A100", &name)).collect();
        folder.write(&format!("{half}.toml"), &file(&entries));
    }
    assert!(folder.run("tune --merge 0.toml --out all.toml").0);
    let before = folder.read("all.toml");
    for out in ["all.toml", "new.toml"] {
        let (ok, said) = folder.run(&format!("tune --merge 0.toml 1.toml --out {out}"));
        assert!(
            !ok && said.contains("it would have 18.0 MiB, and a build reads at most 16"),
            "{said}"
        );
    }
    assert!(folder.read("all.toml") == before);
    assert!(!fs::exists(folder.path().join("new.toml")).unwrap());
}
