//! Message groups and their owners.

use super::rig::*;

#[test]
fn what_waits_for_a_busy_group_owner_keeps_its_priority_and_its_expiry() {
    let mut rig = Rig::with_policy("prioritized_messages = true");
    let client = rig.client();
    let (owner, _idle) = (rig.reader_with(client, "q", prefetch(1)), rig.reader(client, "q"));
    let expiration = rig.now + 1000;
    for (body, priority, expiration) in
        [("first", 1, 0), ("low", 1, 0), ("brief", 1, expiration), ("high", 9, 0)]
    {
        rig.send(client, Message { priority, expiration, ..in_group("busy", 0, body) });
    }
    rig.advance(60_000);
    assert_eq!(bodies(&rig.empty("ActiveMQ.DLQ")), ["brief"]);
    assert_eq!(bodies(&rig.drain(&owner)), ["first", "high", "low"]);
}

#[test]
fn a_full_group_owner_starves_no_other_group() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let (owner, other) = (rig.reader_with(client, "q", prefetch(1)), rig.reader(client, "q"));
    rig.send_all(client, (0..5000).map(|n| in_group("busy", 0, n)).chain([in_group("quiet", 0, "quiet")]));
    assert_eq!(rig.texts(&other), ["quiet"]);
    assert_eq!(bodies(&rig.drain(&owner)), numbers(0..5000));
}

#[test]
fn groups_keep_their_owners_at_sequence_one_and_by_the_thousand() {
    let mut rig = Rig::new("");
    let client = rig.client();
    let readers = [(); 3].map(|()| rig.reader_with(client, "q", prefetch(9999)));
    rig.send_all(client, (0..4000).map(|n| in_group(&n.to_string(), 1, n)));
    let firsts = readers.each_ref().map(|reader| rig.texts(reader));
    rig.send_all(client, (0..4000).map(|n| in_group(&n.to_string(), 1, n)));
    assert!(firsts.iter().all(|texts| texts.len() > 1000));
    assert_eq!(readers.each_ref().map(|reader| rig.texts(reader)), firsts);
}
