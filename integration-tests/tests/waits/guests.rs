//! The databases run in a guest, on the real NVMe driver, with a kernel and a clock of their own.
//! The guest's drive is a file on the scratch disk that stalls.

use std::fs;
use std::process::Command;
use std::time::Duration;

use deepspan_integration_tests::guest::Guest;
use deepspan_integration_tests::network::Network;
use deepspan_integration_tests::require;
use deepspan_integration_tests::rig::{self, run};
use deepspan_integration_tests::stalls::hosts::{APPLICATION, FIRST_GATEWAY, Hosts};
use deepspan_integration_tests::stalls::{self, Database, Load, Place, Shop, WaitScore};

use crate::take_machine;

const ADDRESS: &str = "192.0.2.100";

#[test]
fn linux_6_1() {
    boot_and_score("6.1");
}

#[test]
fn linux_6_12() {
    boot_and_score("6.12");
}

fn settings() -> String {
    let mut settings = Command::new("env");
    stalls::export_to(&mut settings, 4318)
        .env("ADDRESS", ADDRESS)
        .env("DEEPSPAN_GATEWAY", Network::address(FIRST_GATEWAY))
        .env("POSTGRES", stalls::postgres_program("postgres"))
        .env("PYTHON", stalls::python())
        .env("PYTHONUNBUFFERED", "1")
        .env("SHOP", rig::repository(stalls::SHOP));
    let line = |(name, value): (&std::ffi::OsStr, Option<&std::ffi::OsStr>)| {
        format!("{}='{}'\n", name.display(), value.unwrap().display())
    };
    settings.get_envs().map(line).collect()
}

fn boot_and_score(series: &str) {
    require!(stalls::is_available(), stalls::REQUIREMENTS);
    require!(Guest::is_available(series), Guest::NEEDS);
    let (_turn, guest, mut hosts) = (take_machine(), Guest::new(series), Hosts::new(1));
    hosts.add_gateway(&[], &rig::shipped_config("gateway"));
    hosts.add_agent(APPLICATION, &[], &rig::shipped_config("node-agent"));
    fs::write(guest.path("config.yaml"), rig::shipped_config("node-agent")).unwrap();
    fs::write(guest.path("settings"), settings()).unwrap();

    Database::prepare_postgres(Place::here(hosts.elsewhere.path()));
    let image = hosts.mounted.path().join("drive");
    let mut mkfs = Command::new("/usr/sbin/mkfs.ext4");
    mkfs.args(["-q", "-b", "4096", "-E", "lazy_itable_init=0", "-d"]).arg(hosts.elsewhere.path());
    run(mkfs.arg(&image).arg("256M"));
    let switch = &hosts.network.switch;
    switch.ip("tuntap add guest mode tap");
    switch.ip("link set guest master switch up");
    let devices = format!(
        "-accel tcg,thread=multi
         -blockdev file,node-name=drive,cache.direct=on,filename={} -device nvme,serial=drive,drive=drive
         -netdev tap,id=net,ifname=guest,script=no,downscript=no -device virtio-net-pci,netdev=net,romfile=",
        image.display()
    );
    let mut qemu = guest.boot(
        switch.command(),
        &devices,
        &rig::repository("integration-tests/guest/waits.sh"),
    );
    guest.wait_for_file(&mut qemu, "ready");

    // Emulation is slow, so the stalls are long.
    let load =
        Load { clients: 5, rounds: 10, stall: Duration::from_millis(1200), ..Load::default() };
    let inside = hosts.network.hosts[APPLICATION]
        .enter(|| Shop::open(&format!("{ADDRESS}:8080")).run(&hosts.disk, load));
    let load = Load { rounds: 7, stall: Duration::from_millis(800), ..Load::default() };
    let postgres = hosts.run_flask(["postgres", &format!("host={ADDRESS} user=postgres")], load);
    let redis = hosts.run_flask(["redis", &format!("{ADDRESS}:6379")], load);
    fs::write(guest.path("stop"), "").unwrap();
    guest.finish(&mut qemu);
    println!("{}", fs::read_to_string(guest.path("metrics")).unwrap());

    let spans = hosts.finish();
    assert!(
        spans
            .iter()
            .filter(|span| span.scope.is_hardware())
            .all(|io| !io.name().starts_with(b"block"))
    );
    for (case, requests, server) in [
        ("PostgreSQL and its service", inside, "postgres"),
        ("PostgreSQL, five minutes ahead of its service,", postgres, "postgres"),
        ("Redis, five minutes ahead of its service,", redis, "redis-server"),
    ] {
        WaitScore::of(&spans, &requests).require(
            &format!("{case} in a {series} guest"),
            server,
            0.98,
            0.9,
        );
    }
}
