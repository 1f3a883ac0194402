//! Compiles the probe, which `src/loader.rs` embeds.

#[cfg(target_os = "linux")]
mod c_layouts;

#[cfg(target_os = "linux")]
fn main() {
    /// The files that declare structs which the probe shares.
    const DECLARING: [&str; 5] = [
        "src/records.rs",
        "src/waits/records.rs",
        "src/context_map.rs",
        "src/loader.rs",
        "src/probe.rs",
    ];

    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").unwrap());
    println!("cargo::rerun-if-changed=c");
    let mut header = String::from("#pragma once\n\n");
    for path in DECLARING {
        println!("cargo::rerun-if-changed={path}");
        let source = std::fs::read_to_string(path).unwrap().replace('\r', "");
        header += &c_layouts::translate(&source);
    }
    std::fs::write(out.join("layouts.h"), header).unwrap();
    let built = libbpf_cargo::SkeletonBuilder::new()
        .source("c/probe.bpf.c")
        .clang_args(["-mcpu=v3".as_ref(), "-Wall".as_ref(), "-I".as_ref(), out.as_os_str()])
        .obj(out.join("probe.bpf.o"))
        .build();
    if let Err(error) = built {
        panic!("cannot compile the BPF probe (is clang 14 or later installed?): {error:#}");
    }
}

#[cfg(not(target_os = "linux"))]
fn main() {}
