//! `tasklane status`.

use crate::Report;
use crate::text::{duration, plain, silences, table};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use tasklane::operator::{Answer, Survey};

/// The nodes that `node` has no link to though it could have, and those that it finds silent.
fn gaps(survey: &Survey, node: &Answer) -> [Vec<String>; 2] {
    let seen: BTreeSet<_> = node.peers.iter().map(|peer| peer.id).chain([node.id]).collect();
    let answered = survey.answers.iter().map(|(id, (it, _))| (*id, &it.profile.address));
    let all = answered.chain(survey.silent.iter().map(|(id, (peer, _))| (*id, &peer.address)));
    let could_link = |address: &Option<String>| address.is_some() || node.profile.address.is_some();
    let unseen = all.filter(|(id, address)| !seen.contains(id) && could_link(address));
    let silent = node.peers.iter().filter(|peer| peer.silent).map(|peer| peer.name.clone());
    [unseen.map(|(id, _)| survey.name(id)).collect(), silent.collect()].map(|mut names: Vec<_>| {
        names.sort();
        names
    })
}

/// The names and the addresses that several nodes have, each with those nodes.
fn twins<'a>(nodes: &[&'a Answer]) -> Vec<(&'static str, &'a str, Vec<&'a Answer>)> {
    let mut claims = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        let (name, address) = (&node.profile.name[..], node.profile.address.as_deref());
        let name = (Some(name) != address).then_some(("name", name));
        for claim in name.into_iter().chain(address.map(|address| ("address", address))) {
            claims.entry(claim).or_default().push(*node);
        }
    }
    let shared = claims.into_iter().filter(|(_, nodes)| nodes.len() > 1);
    shared.map(|((what, value), nodes)| (what, value, nodes)).collect()
}

fn state(node: &Answer) -> &'static str {
    if node.draining { "draining" } else { "up" }
}

fn row(node: &Answer) -> [String; 10] {
    let it = &node.profile;
    let place =
        [&it.site, &it.rack, &it.machine].map(|part| if part.is_empty() { "-" } else { part });
    let labels: Vec<_> = it.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    [
        it.name.clone(),
        it.address.clone().unwrap_or("-".into()),
        state(node).into(),
        duration(node.uptime),
        place.join("/"),
        it.slots.to_string(),
        node.stat("running").to_string(),
        node.stat("queued").to_string(),
        node.stat("waiting").to_string(),
        labels.join(","),
    ]
}

pub fn report(survey: &Survey) -> Report {
    let nodes = survey.nodes();
    let header = [
        "NAME",
        "ADDRESS",
        "STATE",
        "UPTIME",
        "SITE/RACK/MACHINE",
        "SLOTS",
        "RUNNING",
        "QUEUED",
        "WAITING",
        "LABELS",
    ];
    let (mut differences, mut members) = (String::new(), Vec::new());
    for node in &nodes {
        let (it, [unseen, silent]) = (&node.profile, gaps(survey, node));
        for (names, verb) in [(&unseen, "does not see"), (&silent, "hears nothing from")] {
            if !names.is_empty() {
                differences += &(plain(&format!("{} {verb} {}", it.name, names.join(", "))) + "\n");
            }
        }
        members.push(json!({
            "name": it.name, "id": node.id.to_string(), "address": it.address, "state": state(node),
            "uptime_s": node.uptime.as_secs_f64(), "site": it.site, "rack": it.rack,
            "machine": it.machine, "labels": it.labels, "slots": it.slots, "resources": it.resources,
            "tasks": BTreeMap::from_iter(it.tasks().collect::<BTreeSet<_>>()),
            "task_versions": it.tasks().collect::<BTreeSet<_>>(),
            "stats": node.stats.iter().cloned().collect::<BTreeMap<_, _>>(),
            "protocol": node.peers.iter().map(|peer| peer.protocol).min(),
            "does_not_see": unseen, "hears_nothing_from": silent,
        }));
    }
    let (silences, unanswered) = silences(survey);
    let agree = differences.is_empty() && silences.is_empty();
    let (mut warnings, mut shared) = (String::new(), Vec::new());
    for (what, value, twins) in twins(&nodes) {
        let on: Vec<_> = twins.iter().map(|it| &it.profile.machine[..]).collect();
        let line = format!("{} nodes have the {what} {value}, on {}", on.len(), on.join(", "));
        warnings += &(plain(&line) + "\n");
        let ids: Vec<_> = twins.iter().map(|it| it.id.to_string()).collect();
        shared.push(json!({ "shared": what, "value": value, "ids": ids }));
    }
    let verdict =
        warnings + &if agree { "All views agree.".into() } else { differences + &silences };
    Report {
        text: format!("{}\n{verdict}", table(header, nodes.iter().map(|node| row(node)))),
        json: json!({ "members": members, "unanswered": unanswered, "views_agree": agree, "twins": shared }),
    }
}
