//! The Java helper, as an extension of the official agent.
#![cfg(target_os = "linux")]

use std::fs;
use std::process::Command;

use deepspan_integration_tests::ground_truth::Stage;
use deepspan_integration_tests::publishers::{Publishers, require_exact};
use deepspan_integration_tests::{require, rig};

const APP: &str = "integration-tests/apps/java/Pool.java";

#[test]
fn a_thread_pool() {
    require!(rig::is_root() && rig::has_program("mvn"), "root, a JDK and Maven");
    let classes = ["Extension", "NativeContext", "PublishingStorage"];
    let classes =
        classes.map(|name| format!("sdk/java/src/main/java/deepspan/context/{name}.java"));
    let mut inputs = vec![APP, "sdk/java/pom.xml", "sdk/native/thread_context.c"];
    inputs.extend(classes.iter().map(String::as_str));
    let built = rig::cached("java-helper", &inputs, |directory| {
        let sources = ["sdk/java", "sdk/native"].map(rig::repository);
        rig::run(Command::new("cp").arg("-r").args(sources).arg(directory));
        let _ = fs::remove_dir_all(directory.join("java/target"));
        let mut maven = Command::new("mvn");
        maven.current_dir(directory.join("java"));
        rig::run(maven.args(["-q", "-B", "package", "dependency:copy-dependencies"]));
        let mut javac = Command::new("javac");
        javac.current_dir(directory).args(["-cp", "java/target/dependency/*", "-d", "."]);
        rig::run(javac.arg(rig::repository(APP)));
    });
    let mut java = Command::new("java");
    java.current_dir(built).arg(format!("-javaagent:{}", rig::java_agent().display()));
    java.env("OTEL_JAVAAGENT_EXTENSIONS", "java/target/deepspan-context.jar");
    java.args(["-XX:TieredStopAtLevel=1", "-Xmx256m", "-cp", ".:java/target/dependency/*", "Pool"]);

    let (mut publishers, mut stage) = (Publishers::default(), Stage::start_without_waits());
    publishers.add(&stage, &mut java, &[""; 0]);
    publishers.run();
    require_exact(&mut stage, "Java agent with the helper, 64 threads of one name", 1920);
}
