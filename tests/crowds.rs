//! The server among clients that mean it harm. `benches/crowds.rs` has the times and the memory.

use std::io::{ErrorKind, Read, Write};

use crate::support::certificates::{Certificates, TLS, password_part};
use crate::support::client::Client;
use crate::support::crowd::{Crowd, Manner};
use crate::support::exporter::Exporter;
use crate::support::tree::Tree;
use crate::web_config::protected;

#[test]
fn connections_that_are_held_open_give_way_to_a_scrape() {
    let tree = Tree::new(1, 2);
    let exporter = Exporter::on(&tree, &[]);
    let client = Client::of(&exporter.address);
    let mut held = Vec::from_iter((0..300).map(|_| client.connect().unwrap()));
    assert_eq!(client.status(), Some(200));
    // The scrape did not wait for them all to time out: the last is still served.
    let last = held.last_mut().unwrap();
    let mut status = [0; 12];
    last.write_all(client.request("/-/ready").as_bytes())
        .unwrap();
    last.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    assert_eq!(
        held[0].read(&mut status).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
}

#[test]
fn each_kind_of_crowd_leaves_room_for_a_scrape_and_descriptors_for_the_probes() {
    let certificates = Certificates::new();
    for manner in [
        Manner::Idle,
        Manner::Trickling,
        Manner::Guessing,
        Manner::Deaf,
    ] {
        let (_tree, exporter) = protected(
            &certificates,
            &format!("{TLS}{}", password_part("secret", 8)),
        );
        let stranger = Client::of(&exporter.address).trusting(&certificates, None);
        let scraper = stranger.logged_in("prometheus", "secret");
        let crowd = Crowd::gather(
            if manner == Manner::Deaf {
                &scraper
            } else {
                &stranger
            },
            manner,
            200,
        );
        // Few tries, although a busy machine can make a client overstay its grace.
        assert!((0..10).any(|_| scraper.status() == Some(200)), "{manner:?}");
        let open = std::fs::read_dir(format!("/proc/{}/fd", exporter.process.0.id()));
        assert!(open.unwrap().count() < 170, "{manner:?}");
        drop(crowd);
    }
}

#[test]
fn a_head_past_the_limit_is_refused() {
    let tree = Tree::new(1, 2);
    let exporter = Exporter::on(&tree, &[]);
    let padded = |bytes| {
        Client::of(&exporter.address).with_header(&format!("Cookie: {}", "x".repeat(bytes)))
    };
    assert_eq!(padded(30_000).status(), Some(200));
    // The rest of it is unread, so the connection may be reset before the refusal is seen.
    assert!(matches!(padded(100_000).status(), None | Some(431)));
}
