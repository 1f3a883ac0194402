//! The .deb and the tarball, unpacked outside the checkout.

use std::process::Command;

use deepspan_integration_tests::require;
use deepspan_integration_tests::rig::{deepspan_binary, has_program, is_root, repository, run};

#[test]
fn each_package_runs_the_demo() {
    require!(is_root() && has_program("dpkg-shlibdeps"), "root and dpkg-dev");
    let scratch = tempfile::TempDir::new().unwrap();
    let command = |program: &str| {
        let mut command = Command::new(program);
        command.current_dir(scratch.path());
        command
    };
    let mut dist = Command::new(repository("scripts/dist"));
    // An unoptimised binary is large, and slow to compress well.
    dist.env("DPKG_DEB_COMPRESSOR_LEVEL", "1");
    let listing = run(dist.arg(deepspan_binary()).arg(scratch.path()));
    let package = |suffix: &str| listing.lines().find(|path| path.ends_with(suffix)).unwrap();

    run(command("dpkg-deb").args(["--extract", package(".deb"), "deb"]));
    assert!(
        run(command("dpkg-deb").args(["--field", package(".deb"), "Depends"])).contains("libelf")
    );
    run(command("tar").args(["xf", package(".tar.gz"), "--strip-components=1"]));
    for root in ["deb/usr", "."] {
        for (name, word) in [
            ("man/man1/deepspan-adopt.1", "pair"),
            ("bash-completion/completions/deepspan", "--config"),
        ] {
            assert!(
                std::fs::read_to_string(scratch.path().join(root).join("share").join(name))
                    .unwrap()
                    .contains(word)
            );
        }
    }
    for (binary, config) in [
        ("deb/usr/bin/deepspan", "deb/etc/deepspan/config.yaml"),
        ("deepspan", "configs/local.yaml"),
    ] {
        let binary = scratch.path().join(binary).display().to_string();
        run(command(&binary).args(["validate", "--config", config]));
        assert!(run(command(&binary).arg("demo")).contains("block write"));
    }
}
