use deepspan_transport::{ClientError, Compression, HttpClientSettings, HttpServerSettings};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Rig, http_client, post, try_read, until, until_closed};

#[tokio::test]
async fn every_compression_arrives_and_requests_share_their_peer() {
    let rig = Rig::http("").await;
    for format in Compression::ALL {
        let client = http_client(&format!("compression: {}", format.name()));
        for body in ["", "short", &"long".repeat(100_000)] {
            assert_eq!(post(&client, &rig.url(), body.to_owned()).await.unwrap().body(), body);
        }
    }
    assert!(rig.connections_used() < rig.echo.senders.lock().len());
    let sender = rig.last_sender();
    assert_eq!(sender.peer.as_ref().unwrap().local, rig.server.local_addr());
    assert!(sender.metadata.is_empty());
    rig.server.stop().await;
    until("the budget to be returned", async || rig.context.budget.used() == 0).await;
}

#[tokio::test]
async fn oversized_requests_get_their_answer_while_still_writing() {
    let rig = Rig::http("max_request_body_size: 100000, compression_algorithms: ['', gzip]").await;
    for compression in ["none", "gzip"] {
        let client = http_client(&format!("compression: {compression}"));
        for (length, status) in [(100_001, 413), (8 << 20, 413), (100_000, 200)] {
            assert_eq!(post(&client, &rig.url(), vec![0; length]).await.unwrap().status(), status);
        }
    }
    let chunk = format!("ffff\r\n{}\r\n", "x".repeat(0xffff));
    let head = "POST / HTTP/1.1\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n";
    let chunked = rig.raw(&format!("{head}{chunk}{chunk}0\r\n\r\n")).await;
    assert!(until_closed(chunked).await.starts_with("HTTP/1.1 413"));
    assert_eq!(rig.refused("too_large"), 5.0);
    let unlisted = post(&http_client("compression: zstd"), &rig.url(), "x").await.unwrap();
    assert_eq!(unlisted.body(), "unsupported Content-Encoding: zstd\n");
}

#[tokio::test]
async fn requests_in_flight_count_against_the_budget() {
    let rig = Rig::http_with_budget("", 3 << 20).await;
    let (client, url) = (http_client("compression: gzip"), rig.url());
    let pause = rig.echo.pause.write().await;
    let (first, ()) = tokio::join!(post(&client, &url, vec![0; 2 << 20]), async {
        until("the first request", async || rig.echo.senders.lock().len() == 1).await;
        assert_eq!(post(&client, &url, vec![0; 2 << 20]).await.unwrap().status(), 503);
        let mut unsent = rig.raw("POST / HTTP/1.1\r\ncontent-length: 2000000\r\n\r\n").await;
        unsent.readable().await.unwrap();
        let mut start = [0; 12];
        unsent.read_exact(&mut start).await.unwrap();
        assert_eq!(&start, b"HTTP/1.1 503");
        drop(pause);
    });
    assert_eq!((first.unwrap().status().as_u16(), rig.refused("memory")), (200, 2.0));
    assert_eq!(post(&client, &url, vec![0; 2 << 20]).await.unwrap().status(), 200);
}

#[tokio::test]
async fn slow_and_cut_requests_are_ended_by_default() {
    let rig = Rig::http("").await;
    let half_sent = "POST / HTTP/1.1\r\ncontent-length: 10\r\n\r\nhalf";
    let (silent, slow_head) = (rig.raw("").await, rig.raw("POST / HTTP/1.1\r\nhost").await);
    let (slow_body, mut cut) = (rig.raw(half_sent).await, rig.raw(half_sent).await);
    cut.shutdown().await.unwrap();
    let client = http_client("");
    assert_eq!(post(&client, &rig.url(), "other").await.unwrap().body(), "other");
    assert!(until_closed(slow_body).await.starts_with("HTTP/1.1 503"));
    assert_eq!(until_closed(silent).await + &until_closed(slow_head).await, "");
    assert_eq!((rig.refused("too_slow"), rig.echo.senders.lock().len()), (1.0, 1));
    // A connection that is merely idle stays open.
    post(&client, &rig.url(), "again").await.unwrap();
    assert_eq!(rig.connections_used(), 1);
}

#[tokio::test]
async fn timeouts_and_keep_alive_settings_close_connections() {
    let request = "POST / HTTP/1.1\r\ncontent-length: 2\r\n\r\nok";
    for yaml in [
        "idle_timeout: 2s",
        "keepalive: {idle_timeout: 2s}",
        "keep_alives_enabled: false",
        "keepalive: {enabled: false}",
    ] {
        let rig = Rig::http(yaml).await;
        assert!(until_closed(rig.raw(request).await).await.ends_with("ok"), "{yaml}");
    }
    let rig = Rig::http("write_timeout: 50ms, tls: {enabled: false}").await;
    let _pause = rig.echo.pause.write().await;
    assert_eq!(post(&http_client(""), &rig.url(), "x").await.unwrap().status(), 503);
}

#[tokio::test]
async fn a_flood_of_connections_is_refused_and_cleared() {
    let rig = Rig::http_with_budget("read_header_timeout: 1h", 4 << 20).await;
    let mut flood = Vec::new();
    for _ in 0..100 {
        flood.push(rig.raw("").await);
    }
    let refused = || rig.context.metrics.total("deepspan_server_refused_connections", &[]);
    until("refusals", async || refused() > 0.0).await;
    let client = http_client("");
    until("room for a real client", async || post(&client, &rig.url(), "x").await.is_ok()).await;
}

#[tokio::test]
async fn stopping_finishes_requests_in_flight() {
    let rig = Rig::http("").await;
    let (client, url) = (http_client(""), rig.url());
    let pause = rig.echo.pause.write().await;
    let (answer, ()) = tokio::join!(post(&client, &url, "late"), async {
        until("the request", async || rig.echo.senders.lock().len() == 1).await;
        tokio::join!(biased; rig.server.stop(), async { drop(pause) });
    });
    assert_eq!(answer.unwrap().body(), "late");
    assert!(matches!(post(&client, &url, "x").await, Err(ClientError::NoResponse(_))));
}

#[tokio::test]
async fn metadata_names_the_tenant_whatever_the_size_of_a_request() {
    let rig = Rig::http("include_metadata: true, response_headers: {x-served: here}").await;
    let (one, other) = (
        http_client("headers: {X-Tenant: 1}"),
        http_client("headers: [{name: x-tenant, value: b}]"),
    );
    for (client, body) in [(&one, "a"), (&one, "longer"), (&other, "a")] {
        assert_eq!(post(client, &rig.url(), body).await.unwrap().headers()["x-served"], "here");
    }
    let senders = rig.echo.senders.lock();
    assert_eq!(senders[0].metadata.get("X-Tenant").collect::<Vec<_>>(), ["1"]);
    assert!(senders[0].same_tenant(&senders[1]) && !senders[0].same_tenant(&senders[2]));
}

#[tokio::test]
async fn credentials_follow_a_redirect_only_to_the_same_server() {
    let first = Rig::http("include_metadata: true").await;
    let second = Rig::http("include_metadata: true").await;
    let client = http_client("headers: {api-key: secret}");
    let url = first.url().replace("//", "//me:p%40ss@");
    for (rig, target, expected) in [
        (&first, "/there".into(), vec!["secret", "Basic bWU6cEBzcw=="]),
        (&second, second.url(), vec![]),
    ] {
        assert_eq!(post(&client, &format!("{url}?go={target}"), "x").await.unwrap().body(), "x");
        let metadata = &rig.last_sender().metadata;
        let seen: Vec<_> = metadata.get("api-key").chain(metadata.get("authorization")).collect();
        assert_eq!(seen, expected);
    }
}

#[tokio::test]
async fn a_response_is_capped() {
    let rig = Rig::http("").await;
    let result = post(&http_client(""), &rig.url(), vec![0; (4 << 20) + 1]).await;
    assert!(matches!(result, Err(ClientError::BadBody { status, .. }) if status == 200));
}

#[test]
fn wrong_settings_are_named() {
    for (yaml, expected) in [
        ("endpoint: '4318'", "is not host:port"),
        ("transport: udp", "`udp` is not one of"),
        ("middlewares: [{id: x}]", "is not supported"),
        ("auth: {}", "`authenticator` is required"),
        ("tls: {cert_file: a}", "both a certificate and its key"),
        ("tls: {cert_file: a, key_file: b, max_version: '1.1'}", "at least 1.2"),
        ("tls: {cert_file: a, key_file: b, cipher_suites: [RC4]}", "TLS_AES_128_GCM_SHA256"),
        ("response_headers: {'a b': c}", "not a valid header name"),
    ] {
        let (_, problems) = try_read(yaml, |it| Box::new(HttpServerSettings::read(it, "a:1")));
        assert!(problems.contains(expected), "{yaml}: {problems}");
    }
    for (yaml, expected) in [
        ("compression: gzip, compression_params: {level: 12}", "not a level of gzip"),
        ("proxy_url: 'proxy:3128'", "starts with http://"),
        ("headers: {a: \"x\\ny\"}", "control character"),
        ("write_buffer_size: 1", "has no effect"),
    ] {
        let (_, problems) = try_read(yaml, |it| Box::new(HttpClientSettings::read(it)));
        assert!(problems.contains(expected), "{yaml}: {problems}");
    }
}

/// The status line and body of each answer, without the headers, which may differ in order.
fn answers(text: &str) -> Vec<(String, String)> {
    let answer = |text: &str| {
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        (head.lines().next().unwrap().to_owned(), body.to_owned())
    };
    text.split("HTTP/1.1 ").skip(1).map(answer).collect()
}

#[tokio::test]
async fn pipelined_requests_of_any_kind_are_answered_however_they_are_cut() {
    let rig = Rig::http("").await;
    let mut random = fastrand::Rng::with_seed(17);
    for _ in 0..60 {
        let (mut text, mut expected) = (String::new(), Vec::new());
        for _ in 0..random.usize(1..6) {
            let body = random.alphanumeric().to_string().repeat(random.usize(1..9000));
            let length = body.len();
            text += &match random.u8(..8) {
                0 => format!(
                    "POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{length:x}\r\n{body}\r\n0\r\n\r\n"
                ),
                1 => format!("PUT / HTTP/1.1\r\ncontent-length: {length}\r\n\r\n{body}"),
                2 => format!(
                    "POST / HTTP/1.1\r\nx: {}\r\ncontent-length: {length}\r\n\r\n{body}",
                    "y".repeat(random.usize(4000..4200))
                ),
                _ => format!(
                    "POST / HTTP/1.1\r\nEmpty:\r\nConnection: Keep-Alive\r\nContent-Length: {length}\r\n\r\n{body}"
                ),
            };
            expected.push(("200 OK".to_owned(), body));
        }
        text += "POST / HTTP/1.1\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
        expected.push(("200 OK".into(), String::new()));
        let mut stream = rig.raw("").await;
        stream.set_nodelay(true).unwrap();
        let most = [7, 100, 5000, 100_000][random.usize(..4)];
        for part in text.as_bytes().chunks(most) {
            stream.write_all(part).await.unwrap();
            tokio::task::yield_now().await;
        }
        assert_eq!(answers(&until_closed(stream).await), expected);
    }
}

#[tokio::test]
async fn a_length_in_doubt_is_refused_and_an_unread_body_is_never_taken_for_a_request() {
    let rig = Rig::http("").await;
    for length in ["+2", "-2", "2x", "", "2\r\ncontent-length: 3", "2, 3"] {
        let request = format!("POST / HTTP/1.1\r\ncontent-length: {length}\r\n\r\nokk");
        let answer = until_closed(rig.raw(&request).await).await;
        assert!(answer.starts_with("HTTP/1.1 400"), "{length}: {answer}");
    }
    let inner = "POST / HTTP/1.1\r\ncontent-length: 5\r\n\r\ninner";
    let last = "POST / HTTP/1.1\r\nconnection: close\r\ncontent-length: 4\r\n\r\nlast";
    let outer =
        format!("POST /?go=/ HTTP/1.1\r\ncontent-length: {}\r\n\r\n{inner}{last}", inner.len());
    let found = answers(&until_closed(rig.raw(&outer).await).await);
    assert_eq!(found.iter().map(|it| &it.1[..]).collect::<Vec<_>>(), ["moved\n", "last"]);
}

#[tokio::test]
async fn a_client_that_hangs_up_frees_what_its_request_holds() {
    let rig = Rig::http("").await;
    let _paused = rig.echo.pause.write().await;
    let stream = rig.raw("POST / HTTP/1.1\r\ncontent-length: 2\r\n\r\nok").await;
    until("the request", async || !rig.echo.senders.lock().is_empty()).await;
    drop(stream);
    until("the budget to be returned", async || rig.context.budget.used() == 0).await;
}

#[tokio::test]
async fn a_client_that_never_reads_its_answer_is_closed_as_idle() {
    let rig = Rig::http("idle_timeout: 100ms").await;
    // More than the sockets' buffers take.
    let body = "x".repeat(16 << 20);
    let _unread =
        rig.raw(&format!("POST / HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len())).await;
    until("the connection to close", async || rig.context.budget.used() == 0).await;
}
