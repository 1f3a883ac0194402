//! The Java helper, as an extension of the official agent.
#![cfg(target_os = "linux")]

use std::fs;
use std::process::Command;

use deepspan_core::data::io::keys;
use deepspan_integration_tests::ground_truth::{Score, Stage, TRUTH_OFFSET, number};
use deepspan_integration_tests::publishers::Publishers;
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

    let (mut publishers, mut stage) = (Publishers::default(), Stage::start());
    publishers.add(&stage, &mut java, &[""; 0]);
    publishers.run();
    stage.collector.print_counts();
    let spans = stage.finish();
    let (waited, submitted): (Vec<_>, Vec<_>) =
        spans.iter().partition(|span| span.attributes().get(keys::JOIN_VIA).is_some());
    let score = Score::among(submitted.iter().copied());
    score.require("Java agent with the helper, 64 threads of one name", 1920, 1.0, 0.99);
    assert_eq!(score.methods, [("context".to_owned(), score.right)].into());

    // If a read of the second pool is slow, the requests queued for that pool waited for it too.
    let by_second_pool = |offset: Option<u64>| offset.is_some_and(|it| it / 4096 % 8 == 4);
    for io in waited {
        let parent = submitted.iter().find(|span| span.span_id == io.parent_span_id).unwrap();
        assert!(by_second_pool(number(io, keys::OFFSET)), "{:?}", io.decode());
        assert!(by_second_pool(number(*parent, TRUTH_OFFSET)), "{:?}", parent.decode());
        assert!(parent.start_ns <= io.start_ns && io.end_ns <= parent.end_ns);
    }
}
