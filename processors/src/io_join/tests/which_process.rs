//! Tracing spans to their process.

use deepspan_core::host;

use super::*;

const AGENT: u32 = 5000;
const CONTAINER_A: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
const CONTAINER_B: &str = "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb";

/// `PID` and `sender` each write during a span that `sender` delivers. Whose write does it get?
fn owner(sender: Program, resource: &[(&str, Value<'_>)]) -> Option<u32> {
    let (mut join, pid) = (Join::new(), sender.pid);
    join.machine.programs.lock().insert(0, sender);
    join.rows(
        [PID, AGENT].map(|pid| IoRow { offset: pid.into(), ..write_by(&io_source(pid, pid), 5) }),
    );
    join.spans_from(pid, resource, [span(1, 1, 0, 10)]);
    let parents = join.parents();
    assert!(parents.len() <= 1);
    parents.first().map(|(offset, ..)| *offset as u32)
}

fn agent() -> Program {
    Program { is_relay: true, ..program(AGENT) }
}

#[test]
fn a_relay_is_never_taken_for_the_application() {
    assert_eq!(owner(program(AGENT), &[]), Some(AGENT));
    assert_eq!(owner(agent(), &[]), None);
    let without_python = Program { runtimes: Some(Vec::new()), ..program(AGENT) };
    assert_eq!(owner(without_python, &[("telemetry.sdk.language", "python".into())]), None);
    let same_small_pid = Program { inner_pid: 7, is_in_child_namespace: true, ..agent() };
    assert_eq!(owner(same_small_pid, &[("process.pid", 7.into())]), None);
}

#[test]
fn relayed_spans_must_name_this_host() {
    let pid = ("process.pid", Value::from(PID));
    let qualified = format!("{}.example.org", host::name());
    assert_eq!(owner(agent(), &[pid]), None);
    assert_eq!(owner(agent(), &[pid, ("host.name", host::name().into())]), Some(PID));
    assert_eq!(owner(program(0), &[pid]), None);
    assert_eq!(owner(program(0), &[pid, ("host.name", "elsewhere".into())]), None);
    assert_eq!(owner(program(PID), &[pid, ("host.name", "elsewhere".into())]), None);
    if !host::name().contains('.') {
        assert_eq!(
            owner(program(PID), &[pid, ("host.name", qualified.as_str().into())]),
            Some(PID)
        );
    }
    let contained = Program { shares_host_name: false, ..program(PID) };
    assert_eq!(owner(contained, &[pid, ("host.name", "pod-1".into())]), Some(PID));
}

#[test]
fn a_connection_that_carried_another_process_is_a_relay_from_then_on() {
    let (mut join, sender) = (Join::new(), connection(PID));
    join.rows([write(1, 5)]);
    join.send(spans_of(&[("process.pid", 1234.into())], [span(1, 1, 0, 10)]), sender.clone());
    join.send(testing::spans([span(2, 2, 0, 10)]), sender);
    assert_eq!(join.parents(), []);
}

#[test]
fn a_forked_worker_may_still_report_the_pid_of_its_parent() {
    let worker = Program { forked_from: vec![PID], ..program(AGENT) };
    assert_eq!(owner(worker, &[("process.pid", PID.into())]), Some(AGENT));
}

#[test]
fn a_child_that_inherited_the_connection_is_not_its_sender() {
    for resource in [&[][..], &[("process.pid", PID.into())]] {
        let mut join = Join::new();
        let child = Program { parent: PID, forked_from: vec![PID], ..program(PID + 1) };
        join.machine.programs.lock().push(child);
        join.rows([write(1, 5), write_by(&io_source(PID + 1, PID + 1), 6)]);
        join.spans_from(PID, resource, [span(1, 1, 0, 10)]);
        assert_eq!(join.parents(), [(5, 1, JoinMethod::Process)]);
    }
}

#[test]
fn two_containers_that_are_both_pid_1_keep_their_own_io() {
    let mut join = Join::new();
    for (pid, id) in [(6000, CONTAINER_A), (6001, CONTAINER_B)] {
        let source = thread(pid, |_, process| {
            *process =
                Process { pid, inner_pid: 1, container_id: Some(id.into()), ..Process::default() };
        });
        join.rows([5, 25, 45].map(|ms| write_by(&source, ms + u64::from(pid - 6000))));
        join.machine.programs.lock().push(Program { inner_pid: 1, ..program(pid) });
    }
    join.machine.programs.lock().push(agent());
    let pid = ("process.pid", Value::from(1));
    join.spans_from(6000, &[pid], [span(1, 1, 0, 10)]);
    join.spans_from(
        AGENT,
        &[pid, ("container.id", CONTAINER_B[..12].into())],
        [span(2, 2, 20, 30)],
    );
    join.spans_from(AGENT, &[pid, ("host.name", host::name().into())], [span(3, 3, 40, 50)]);
    assert_eq!(join.parents(), [(5, 1, JoinMethod::Process), (26, 2, JoinMethod::Process)]);
}

#[test]
fn a_container_whose_spans_had_no_io_yet_may_claim_its_later_io() {
    let mut join = Join::new();
    join.machine.programs.lock().push(agent());
    let resource = [("process.pid", 1.into()), ("container.id", CONTAINER_A.into())];
    join.spans_from(AGENT, &resource, [span(1, 1, 0, 10)]);
    join.wait(SECOND);
    for (pid, id, is_claimable) in [(6000, CONTAINER_A, true), (6001, CONTAINER_B, false)] {
        let source = thread(pid, |_, process| {
            *process =
                Process { pid, inner_pid: 1, container_id: Some(id.into()), ..Process::default() };
        });
        join.rows([write_by(&source, 50)]);
        assert_eq!(join.processor.unclaimed_below(pid).is_zero(), is_claimable, "{id}");
    }
}

#[test]
fn each_holder_of_a_reused_pid_gets_its_own_io() {
    let mut join = Join::new();
    let successor = thread(1, |_, process| process.start_boot_ns = 99);
    join.rows([write(1, 5), write_by(&successor, 25)]);
    join.spans([span(2, 2, 20, 30).attribute("thread.id", 1)]);
    join.spans([span(1, 1, 0, 10).attribute("thread.id", 1)]);
    assert_eq!(join.parents(), [(5, 1, JoinMethod::Thread), (25, 2, JoinMethod::Thread)]);
}

#[test]
fn a_process_may_exit_as_soon_as_its_export_is_answered() {
    let mut join = Join::new();
    join.harness.advance(SECOND);
    join.spans([span(1, 1, 100_000, 100_900)]);
    join.machine.programs.lock().clear();
    join.rows([write(1, 100_500)]);
    assert_eq!(join.parents().len(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn the_owner_of_a_real_connection_is_found() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let peer = Peer {
        remote: client.local_addr().ok(),
        local: client.peer_addr().ok(),
        ..Peer::default()
    };
    let machine = crate::io_join::identity::ThisMachine::default();
    let Some(Origin::Held(holders)) = machine.origin(&peer, 0) else { panic!("not found") };
    assert!(holders.iter().any(|holder| holder.pid == std::process::id()));

    let far = Peer { remote: "192.0.2.1:4000".parse().ok(), local: peer.local, ..Peer::default() };
    assert!(matches!(machine.origin(&far, 0), Some(Origin::Elsewhere)));
}
