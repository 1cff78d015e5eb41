//! What a link says, and when, on a network that loses nothing.

use super::net::{Bare, End, Net, SIDES, anyone, profile};
use crate::event::Event;
use crate::ids::NodeId;
use crate::io::{Input, Output};
use crate::time::Time;
use crate::wire::{self, Message, Signal};

fn linked() -> Net<Bare, Bare> {
    let mut net = Net::new(Bare::new(1, profile(0)), Bare::new(2, profile(1)));
    net.left.links.seek(SIDES[1], anyone(), &mut net.left.fx);
    net.collect();
    while let Some(at) = net.pending().pop() {
        net.deliver(at);
        net.collect();
    }
    net
}

#[test]
fn small_messages_cost_one_acknowledgement_for_each_256_kib() {
    let mut net = linked();
    let mut acknowledged = Vec::new();
    for kib in 1..=600 {
        net.left.send(Message::Fetched(0), vec![0; 1 << 10].into());
        net.collect();
        net.deliver((0, 1));
        net.collect();
        if !net.pending().is_empty() {
            acknowledged.push(kib);
            net.deliver((0, 0));
        }
    }
    assert!(matches!(acknowledged[..], [250..=256, 500..=512]), "{acknowledged:?}");
}

#[test]
fn a_node_that_is_refused_logs_the_reason_that_it_was_given() {
    let mut node = Bare::new(1, profile(0));
    node.links.seek(SIDES[1], anyone(), &mut node.fx);
    let Some(Output::Dial(conn, _)) = node.poll() else { panic!("it does not dial") };
    node.handle(Time::ZERO, Input::Connected(conn));
    let mut refusal = Vec::new();
    wire::put_signal(&Signal::Refuse("you are of another cluster".into()), &mut refusal);
    node.handle(Time::ZERO, Input::Received(conn, &refusal));
    assert!(node.fx.outputs.iter().any(|output| matches!(output, Output::Event(event)
        if matches!(&**event, Event::Dropped { problem, .. }
            if problem.contains("you are of another cluster")))));
}

#[test]
fn a_dial_that_hangs_is_given_up_when_a_new_node_is_known_to_be_at_its_address() {
    let mut node = Bare::new(1, profile(0));
    node.links.seek(SIDES[1], anyone(), &mut node.fx);
    let Some(Output::Dial(conn, _)) = node.poll() else { panic!("it does not dial") };
    node.links.expect_at("another address", NodeId(2), &mut node.fx);
    assert!(node.poll().is_none());
    node.links.expect_at(SIDES[1], NodeId(2), &mut node.fx);
    assert!(matches!(node.poll(), Some(Output::Close(closed)) if closed == conn));
}
