//! The tutorial's commands after installing, as they are written there.

use std::fs;
use std::process::Command;

use deepspan_bpf::scratch::{Filesystem, ScratchDisk};
use deepspan_integration_tests::{require, rig};

#[test]
fn the_tutorial_ends_in_a_verdict() {
    require!(rig::is_root(), "root");
    let page = fs::read_to_string(rig::repository("docs/tutorial.md")).unwrap();
    let (_, steps) = page.split_once("## 2.").unwrap();
    let blocks = |language: &str| {
        String::from_iter(steps.split("```").filter_map(|block| block.strip_prefix(language)))
    };
    let disk = ScratchDisk::create(128 << 20).unwrap();
    let mounted = disk.mount(Filesystem::Ext4).unwrap();
    fs::write(mounted.path().join("shop.py"), blocks("python\n")).unwrap();
    std::os::unix::fs::symlink(
        rig::python().ancestors().nth(2).unwrap(),
        mounted.path().join(".venv"),
    )
    .unwrap();
    // In a network of its own the usual ports are free. This is root already, and `deepspan` is the one just built.
    let script = format!(
        "ip link set lo up; sudo() {{ shift; {:?} \"$@\"; }}\n{}",
        rig::deepspan_binary(),
        blocks("sh\n")
    );
    let output = rig::run(
        Command::new("unshare")
            .args(["--net", "sh", "-ec", &script])
            .env("NO_PROXY", "*")
            .current_dir(mounted.path()),
    );
    let (_, trace) = output.split_once("└─ save order").expect(&output);
    assert!(trace.contains("├─ block write") && trace.contains("\n  → "), "{trace}");
    let html = fs::read_to_string(mounted.path().join("shop.html")).unwrap();
    assert!(html.contains("save order") && html.contains(r#""verdicts":[{"#));
}
